"""The flow of correct dialogues, and how one dialogue fits it. Pure."""
