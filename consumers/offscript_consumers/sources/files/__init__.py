"""Records from files, as people save them. Everything here streams."""
