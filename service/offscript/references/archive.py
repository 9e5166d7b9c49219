"""The reference file, a hashed zip archive of JSON and NumPy arrays, and taking personal data out of it."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from offscript import detector
from offscript.detector import renamed_steps
from offscript_consumers.conversation import Conversation, without_tokens
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

MOST_BYTES = 512 * 1024 * 1024
_MANIFEST, _DIALOGUES, _ARRAYS = "manifest.json", "dialogues.jsonl", "arrays/"
_UNZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
# Replaces a deleted conversation's id, and all that was said in it.
DELETED = "[deleted]"


@dataclass(frozen=True, eq=False)
class Archive:
    name: str
    encoder: str
    exemplars: int
    dialogues: list[dict[str, Any]]
    arrays: Mapping[str, Any]
    # The version of the detector that made the arrays.
    format: int

    @property
    def is_outdated(self) -> bool:
        return self.format < detector.VERSION


def pack(archive: Archive) -> bytes:
    """Equal archives give equal bytes."""
    members = {_DIALOGUES: "".join(json.dumps(d) + "\n" for d in archive.dialogues).encode()}
    for name, array in archive.arrays.items():
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        members[f"{_ARRAYS}{name}.npy"] = buffer.getvalue()
    manifest = {key: getattr(archive, key) for key in ("format", "name", "encoder", "exemplars")}
    members[_MANIFEST] = json.dumps({**manifest, "sha256": _hash(manifest, members)}, indent=1).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as zipped:
        for name, data in sorted(members.items()):
            zipped.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def unpack(data: bytes, label: str) -> tuple[Archive, str]:
    """The archive and its hash. `label` names the source in errors."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > MOST_BYTES:
                raise OffscriptError(f"{label} unpacks to more than {MOST_BYTES >> 20} MiB.")
            members = {name: zipped.read(name) for name in zipped.namelist()}
        manifest = json.loads(members.pop(_MANIFEST))
        if manifest["format"] > detector.VERSION:
            raise OffscriptError(f"{label} was written by a newer Offscript: upgrade to read it.")
        if (sha256 := manifest.pop("sha256")) != _hash(manifest, members):
            raise OffscriptError(f"{label} does not match its own hash: copy it again, or rebuild it.")
        # Stored arguments may hold NaN, which only the standard library's JSON reads.
        dialogues = [json.loads(line) for line in members.pop(_DIALOGUES).splitlines()]
        arrays = {
            name.removeprefix(_ARRAYS).removesuffix(".npy"): np.load(io.BytesIO(array), allow_pickle=False)
            for name, array in members.items()
        }
        return msgspec.convert(manifest | {"dialogues": dialogues, "arrays": arrays}, Archive), sha256
    except (*_UNZIP_ERRORS, LookupError, MemoryError, TypeError, ValueError, msgspec.ValidationError):
        raise OffscriptError(
            f"{label} is damaged or is not a reference file: make one with `offscript reference build`."
        ) from None


def is_archive(path: Path) -> bool:
    """Whether a file that may also be a log is a reference."""
    return path.is_file() and zipfile.is_zipfile(path) and zipfile.Path(path, _MANIFEST).exists()


def _hash(manifest: Mapping[str, Any], members: Mapping[str, bytes]) -> str:
    parts = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    return hashlib.sha256(json.dumps([manifest, parts], sort_keys=True).encode()).hexdigest()


def without_conversation(archive: Archive, name: str) -> Archive | None:
    """None if the archive lacks the conversation. Its vectors stay until the reference is rebuilt."""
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
