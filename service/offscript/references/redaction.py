"""Take a deleted conversation's text out of a reference's file. Its vectors stay until it is rebuilt."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from offscript.detector import shorten, utterances_by_step
from offscript.references.archive import Archive
from offscript_consumers.conversation import Conversation
from offscript_consumers.events import digest

# Its id, and all that was said in it.
DELETED = "[deleted]"


def redacted(archive: Archive, name: str) -> tuple[Archive, dict[str, str]] | None:
    """With the new name of each step that only that conversation worded so. None if it is not there."""
    gone = [dialogue for dialogue in archive.dialogues if dialogue.get("conversation_id") == name]
    if not gone or name == DELETED:
        return None
    dialogues = [_blank(dialogue) if dialogue in gone else dialogue for dialogue in archive.dialogues]
    own = _said(gone) - _said(dialogues)
    names = archive.arrays["steps.names"].tolist()
    turns = [Conversation.from_json(dialogue).turns for dialogue in dialogues]
    others = {} if archive.is_outdated else utterances_by_step(archive.arrays, turns, archive.exemplars)
    renamed: dict[str, str] = {}
    for step, old in enumerate(names):
        if old in own or old.removesuffix(f" ({step + 1})") in own:
            taken = {DELETED, *names, *renamed.values()}
            usual = (text for text, _ in Counter(others.get(step, ())).most_common() if text not in taken)
            renamed[old] = next(usual, f"A step whose wording was deleted ({digest(names)[:4]}-{step + 1})")
    arrays = {**archive.arrays, "steps.names": np.array([renamed.get(old, old) for old in names], str)}
    return replace(archive, dialogues=dialogues, arrays=arrays), renamed


def _blank(dialogue: dict[str, Any]) -> dict[str, Any]:
    turns = [
        {"role": t["role"], "text": t["text"] if t["role"] == "tool_call" else DELETED}
        for t in dialogue["turns"]
    ]
    return {"conversation_id": DELETED, "turns": turns}


def _said(dialogues: list[dict[str, Any]]) -> set[str]:
    return {shorten(t["text"]) for dialogue in dialogues for t in dialogue["turns"] if t["role"] == "agent"}
