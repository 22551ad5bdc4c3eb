"""The plan: what was decided and why, as a value, as text and as a file."""
