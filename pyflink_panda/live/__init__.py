"""A running job: what its metrics say, learning from them, and following its load."""
