"""Bounds on input, set well above real use so that only accidents reach them."""

RECORD_BYTES = 16 * 1024 * 1024
NESTING = 200
# A record, an object and a list each cost far more memory than their bytes.
REQUEST_RECORDS = 200_000
RECORD_CONTAINERS = 1_000_000
# An OTLP batch beyond RECORD_BYTES may have one object or list for this many of its bytes.
CONTAINER_BYTES = 16
RECORD_EVENTS, RECORD_REJECTS = 200_000, 20_000
TURN_CHARACTERS = 200_000
CONVERSATION_TURNS = 10_000
# Ids and labels are indexed, and PostgreSQL refuses index entries above about 2,700 bytes.
NAME_CHARACTERS = 512

# Real use does reach these, so a tool call's details are cut to size and not rejected.
RESULT_CHARACTERS = 2_000
# As compact JSON.
ARGUMENTS_CHARACTERS = 4_000
ARGUMENTS_NESTING = 16
# Each string in oversized arguments is cut to this, so that one long text does not crowd out the ids.
ARGUMENT_CHARACTERS = 200

# This many of the agents that take a conversation over may choose its reference.
HANDOFFS = 16

# Metadata is cut to size too: for each event, and again for the whole conversation.
METADATA_KEYS = 32
METADATA_KEY_CHARACTERS = 64
METADATA_VALUE_CHARACTERS = 200
# Parsing Python's syntax takes far more memory than parsing JSON does.
REPR_CHARACTERS = 1_000_000
