"""Every py4j call, private PyFlink name and version difference."""
