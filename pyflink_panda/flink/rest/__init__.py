"""Every call to Flink's REST API. It needs neither PyFlink nor a JVM."""
