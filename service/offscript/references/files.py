"""Save and load references, always with the encoder that built them."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from offscript.drift.sample import Sample
from offscript.drift.verdict import FEWEST_CONVERSATIONS
from offscript.encoding.encoder import Encoder, fingerprint, has_fingerprint
from offscript.encoding.loading import in_precision_of, load_encoder
from offscript.flow.dialogue import Dialogue
from offscript.flow.guard import Guard
from offscript.flow.model import FlowModel
from offscript.flow.requests import Requests
from offscript.flow.steps import Steps
from offscript.flow.surprise import Scales
from offscript.references.archive import FORMAT, MOST_BYTES, Archive, pack, unpack
from offscript.references.building import check_name, learn
from offscript.references.embedding import checked
from offscript.references.fit import Fit
from offscript.references.reference import Reference
from offscript_consumers.errors import OffscriptError

# The parts of a fit that are dataclasses of arrays.
_PARTS: dict[str, Any] = {
    "steps": Steps,
    "requests": Requests,
    "scales": Scales,
    "guard": Guard,
    "baseline": Sample,
}


def save_reference(reference: Reference, path: str | os.PathLike[str]) -> None:
    """A reader sees the old file or the new one, never half of one."""
    write_bytes(Path(path), to_bytes(reference))


def write_bytes(target: Path, data: bytes) -> None:
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        raise OffscriptError(f"Cannot write {target}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def load_reference(path: str | os.PathLike[str], *, encoder: Encoder | None = None) -> Reference:
    """`encoder` is used if it is the model that built the reference; otherwise that model is loaded."""
    return restore(unpack(read_bytes(Path(path)), str(path))[0], encoder, str(path))


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise OffscriptError(f"{path} is larger than {MOST_BYTES >> 20} MiB, so it is not a reference.")
        return path.read_bytes()
    except OSError as error:
        raise OffscriptError(f"Cannot read the reference {path}: {error.strerror}.") from None


def to_bytes(reference: Reference) -> bytes:
    fit = reference._fit
    arrays = {
        "fingerprint": fingerprint(reference.encoder),
        "families": fit.families,
        "vectors": np.concatenate([exemplar.vectors for exemplar in fit.exemplars]),
    }
    for part, kind in _PARTS.items():
        arrays |= {f"{part}.{f.name}": getattr(getattr(fit, part), f.name) for f in fields(kind)}
    dialogues = [conversation.as_json() for conversation in reference._conversations]
    return pack(Archive(reference.name, reference.encoder.name, len(fit.exemplars), dialogues, arrays))


def restore(archive: Archive, offered: Encoder | None, label: str) -> Reference:
    """The hash shows only that a file is as it was written, so this also tries it out."""
    try:
        check_name(archive.name)
        reference = _restored(archive, offered)
        reference.compare([reference._fit.score(reference._fit.exemplars[0], 0.1)] * FEWEST_CONVERSATIONS)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise OffscriptError(f"{label} has parts that do not fit together: rebuild it.") from None
    return reference


def _restored(archive: Archive, offered: Encoder | None) -> Reference:
    encoder = _encoder_of(archive, offered)
    conversations = checked(archive.dialogues)
    # An earlier release learned other things, and its dialogues are kept for this.
    if archive.format < FORMAT:
        return learn(archive.name, encoder, conversations)
    turns = [conversation.turns for conversation in conversations[: archive.exemplars]]
    vectors = np.split(archive.arrays["vectors"], np.cumsum([len(own) for own in turns])[:-1])
    parts = {
        part: kind(**{f.name: archive.arrays[f"{part}.{f.name}"] for f in fields(kind)})
        for part, kind in _PARTS.items()
    }
    exemplars = list(map(Dialogue, turns, vectors))
    fit = Fit(exemplars, FlowModel(exemplars), families=archive.arrays["families"], **parts)
    return Reference(archive.name, encoder, conversations, fit)


def _encoder_of(archive: Archive, offered: Encoder | None) -> Encoder:
    expected = archive.arrays["fingerprint"]
    if offered is not None and has_fingerprint(own := in_precision_of(archive.encoder, offered), expected):
        return own
    built = f"The reference {archive.name!r} was built with {archive.encoder}"
    try:
        encoder = load_encoder(archive.encoder)
    except OffscriptError as error:
        raise OffscriptError(
            f"{built}: provide that model (--encoder FOLDER), or rebuild the reference. {error}"
        ) from error
    if not has_fingerprint(encoder, expected):
        raise OffscriptError(f"{built}, whose weights have changed since: rebuild the reference.")
    return encoder
