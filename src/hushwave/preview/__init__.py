"""A self-contained HTML page for choosing the settings of `hushwave enhance` by ear."""
