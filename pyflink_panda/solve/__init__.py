"""Picks the layout. Only `program`, and what imports it, loads cvxpy."""
