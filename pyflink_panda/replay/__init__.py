"""Applies a saved plan, with no pilot, network or solver."""
