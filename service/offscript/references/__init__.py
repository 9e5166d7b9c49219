"""References: building, using and saving them."""
