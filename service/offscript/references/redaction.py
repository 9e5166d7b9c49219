"""Take out of a reference's file what it must not hold. Its vectors stay until it is rebuilt."""

from dataclasses import replace
from typing import Any

import numpy as np

from offscript.detector import renamed_steps
from offscript.references.archive import Archive
from offscript_consumers.conversation import Conversation
from offscript_consumers.placeholders import without_tokens
from offscript_consumers.whole_masking import masked

# Replaces a deleted conversation's id, and all that was said in it.
DELETED = "[deleted]"


def without_conversation(archive: Archive, name: str) -> Archive | None:
    """None if the archive lacks the conversation."""
    if name == DELETED or all(dialogue.get("conversation_id") != name for dialogue in archive.dialogues):
        return None
    dialogues = [_blank(d) if d.get("conversation_id") == name else d for d in archive.dialogues]
    return replace(_with_shared_names(archive), dialogues=dialogues)


def step_names(archive: Archive) -> list[str]:
    """The names, in words that many dialogues share, also for a file of an earlier format."""
    if archive.format > 3:
        return list(archive.arrays["steps.names"].tolist())
    turns = [Conversation.from_json(dialogue).turns for dialogue in archive.dialogues]
    return renamed_steps(archive.arrays, turns, archive.exemplars)


def masked_archive(archive: Archive) -> Archive | None:
    """None if masking finds nothing more in the archive."""
    dialogues = [d.as_json() for d in masked(map(Conversation.from_json, archive.dialogues))]
    before, after = ([dialogue["turns"] for dialogue in listed] for listed in (archive.dialogues, dialogues))
    is_same = without_tokens(str(before)) == without_tokens(str(after))
    return None if is_same else replace(_with_shared_names(archive), dialogues=dialogues)


def _with_shared_names(archive: Archive) -> Archive:
    return replace(archive, arrays={**archive.arrays, "steps.names": np.array(step_names(archive), str)})


def _blank(dialogue: dict[str, Any]) -> dict[str, Any]:
    said = ((turn["role"], turn["text"]) for turn in dialogue["turns"])
    turns = [{"role": role, "text": text if role == "tool_call" else DELETED} for role, text in said]
    return {"conversation_id": DELETED, "turns": turns}
