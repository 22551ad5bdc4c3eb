"""Draws made-up deployments, far more and far larger than can be measured, and simulates them."""
