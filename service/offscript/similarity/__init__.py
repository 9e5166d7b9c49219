"""Distances between dialogues: our own sketch, an alignment, and DialFork's published measures."""
