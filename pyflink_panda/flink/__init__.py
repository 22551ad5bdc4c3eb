"""Every py4j call, private PyFlink name, version difference and REST call."""
