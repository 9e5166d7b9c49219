"""Bounds on input, set well above real use so that only accidents reach them."""

RECORD_BYTES = 16 * 1024 * 1024
NESTING = 200
TURN_CHARACTERS = 200_000
CONVERSATION_TURNS = 10_000
# Ids and labels are indexed, and PostgreSQL refuses index entries above about 2,700 bytes.
NAME_CHARACTERS = 512
