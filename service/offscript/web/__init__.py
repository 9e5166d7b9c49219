"""The HTTP side: the API, the metrics and the page."""
