"""Predicts a streaming job's throughput and latency from features that transfer between jobs.

Private to pyflink-panda. `features`, `network`, and what imports those, load JAX; the rest does not.
"""
