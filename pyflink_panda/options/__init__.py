"""Options and hints: declared once, read from keywords, flags, variables and Flink configuration."""
