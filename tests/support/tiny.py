"""Dialogues that fit on a line, with bags of words in place of an encoder."""

import re
import zlib

import numpy as np

from offscript import Turn
from offscript.arrays import unit
from offscript.detector import EXAMPLES, Dialogue, learn_consent


def vector(text):
    words = [zlib.crc32(word.encode()) % 256 for word in re.findall(r"\w+", text.lower())]
    return unit(np.bincount(words, minlength=256).astype(np.float32))


CONSENT = learn_consent(np.array(list(map(vector, EXAMPLES))))


def turn(line):
    """The user's turns start with >, and tool calls end with ()."""
    if line.startswith(">"):
        return Turn("user", line[1:].strip())
    return Turn("tool_call", line[:-2]) if line.endswith("()") else Turn("agent", line)


def dialogue(*lines, finished=True):
    turns = tuple(map(turn, lines))
    vectors = np.array([vector(turn.text) for turn in turns])
    stances = {n: CONSENT.stance(turn.text, vectors[n]) for n, turn in enumerate(turns)}
    return Dialogue(turns, vectors, finished, stances)


def refund(number):
    return [
        "> I want my money back",
        "What is your order number?",
        f"> It is {1000 + number}",
        "find_order()",
        "Shall I refund it to your card?",
        "> Yes please",
        "issue_refund()",
        "Done, goodbye.",
    ]
