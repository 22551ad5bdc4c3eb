"""Predicts a streaming job's throughput and latency from features that transfer between jobs.

Private to pyflink-panda. Only `network`, `learned` and `training` load JAX.
"""
