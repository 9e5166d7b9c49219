"""Whether a window of scores has drifted, and when that becomes an alert. Pure."""
