"""Both ends of the link between the script and its worker processes."""
