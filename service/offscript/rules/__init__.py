"""Rules that a team declares: their file, checking conversations, and drafting them from traffic."""
