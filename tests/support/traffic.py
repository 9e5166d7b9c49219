"""Conversations as an agent would log them."""

import json
import random
from dataclasses import replace


def renamed(conversations, prefix, **fields):
    return [replace(c, conversation_id=f"{prefix}-{n}", **fields) for n, c in enumerate(conversations)]


def turn_events(conversations, *, end=True, at_once=10, start=1_770_000_000, seed=0):
    """One event for each turn, with several conversations under way at any time."""
    rng, waiting, active, events = random.Random(seed), list(conversations)[::-1], [], []
    while waiting or active:
        while waiting and len(active) < at_once:
            conversation = waiting.pop()
            active.append((conversation, list(conversation.turns)))
        conversation, turns = active[index := rng.randrange(len(active))]
        labels = {name: value for name, value in conversation.as_json().items() if name != "turns"}
        events.append({**labels, **turns.pop(0).as_json(), "timestamp": start + len(events) / 100})
        if not turns:
            del active[index]
            if end:
                events[-1]["end"] = True
    return events


def without_exchange(conversation, words):
    """As if the agent had never asked the question with these words."""
    turns = conversation.turns
    asked = {n for n, turn in enumerate(turns) if turn.role == "agent" and words in turn.text}
    return replace(conversation, turns=tuple(t for n, t in enumerate(turns) if not {n, n - 1} & asked))


def encoded(records):
    return [json.dumps(r if isinstance(r, dict) else r.as_json()).encode() for r in records]


def json_lines(records):
    return b"".join(line + b"\n" for line in encoded(records))


def write_lines(path, records):
    path.write_bytes(json_lines(records))
    return path
