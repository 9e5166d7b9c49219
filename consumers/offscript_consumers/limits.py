"""Bounds on input, set well above real use so that only accidents reach them."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar

T = TypeVar("T")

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
RESULT_CHARACTERS = 64_000
# As compact JSON.
ARGUMENTS_CHARACTERS = 64_000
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

# What a cache holds of each size class. Texts of under 2 ** SMALLEST_CLASS characters share a class.
CACHED_CHARACTERS, SMALLEST_CLASS = 2**22, 10


def cached_by_size(function: Callable[..., T]) -> Callable[..., T]:
    """As `lru_cache`, with fewer entries the longer the first argument is, so that memory is bounded."""
    of_class: Callable[[int], Any] = cache(lambda bits: lru_cache(CACHED_CHARACTERS >> bits)(function))
    return lambda text, *others: of_class(max(len(text).bit_length(), SMALLEST_CLASS))(text, *others)
