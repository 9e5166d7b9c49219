"""Forks of correct dialogues, and what a reference catches of them."""
