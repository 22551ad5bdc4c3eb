"""Measures random training queries on real Flink."""
