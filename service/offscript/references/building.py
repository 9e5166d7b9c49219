"""Build, save and load references, always with the encoder that built them."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from offscript.detector import VERSION, Detector, fit
from offscript.encoding.encoder import Encoder, Progress, fingerprint, has_fingerprint
from offscript.encoding.loading import in_precision_of, load_encoder
from offscript.monitor.verdict import FEWEST_CONVERSATIONS
from offscript.references.archive import DELETED, MOST_BYTES, Archive, pack, unpack
from offscript.references.embedding import Log, checked, embed
from offscript.references.reference import Reference
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

FEWEST_DIALOGUES = 20
# The size of the train split of DialFork's smallest task. Such a reference is nearly blind.
FEWEST_POSSIBLE = 4
# More dialogues than this no longer sharpen the thresholds.
CALIBRATION_DIALOGUES = 2_000
_NAME = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,100}")


def build_reference(
    conversations: Log,
    *,
    encoder: Encoder | None = None,
    name: str = "default",
    progress: Progress | None = None,
) -> Reference:
    """Learn a procedure from finished, correct dialogues. The same input gives the same reference.

    `name` is the workflow that the reference judges. `progress` is called with the number of texts
    embedded and their total.
    """
    return build(conversations, encoder, name, progress, FEWEST_DIALOGUES)


def build(log: Log, encoder: Encoder | None, name: str, progress: Progress | None, fewest: int) -> Reference:
    check_name(name)
    # Metadata can name a person, and a reference has no use for it.
    given = [replace(c, metadata={}) for c in checked(log) if c.conversation_id != DELETED]
    usable = masked(c for c in given if c.finished and any(turn.role != "user" for turn in c.turns))
    if len(usable) < fewest:
        unusable = f" ({len(given) - len(usable)} more are unfinished or have no agent turn)"
        raise OffscriptError(
            f"A reference needs at least {fewest} dialogues, and 100 or more work best; "
            f"got {len(usable)}{unusable if len(given) > len(usable) else ''}."
        )
    shuffled = [usable[i] for i in np.random.default_rng(0).permutation(len(usable))]
    return learn(name, encoder or load_encoder(), shuffled, progress)


def learn(
    name: str, encoder: Encoder, shuffled: Sequence[Conversation], progress: Progress | None = None
) -> Reference:
    dialogues = embed(shuffled[:CALIBRATION_DIALOGUES], encoder, progress)
    return Reference(name, encoder, shuffled, fit(dialogues))


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name != name.strip():
        raise OffscriptError("A reference's name must be 1 to 100 printable characters with no outer spaces.")


def save_reference(reference: Reference, path: str | os.PathLike[str]) -> None:
    """A reader sees the whole old file or the whole new file."""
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
    arrays = {"fingerprint": fingerprint(reference.encoder), **reference.detector.as_arrays()}
    dialogues = [conversation.as_json() for conversation in reference.conversations]
    exemplars = len(reference.detector.exemplars)
    return pack(Archive(reference.name, reference.encoder.name, exemplars, dialogues, arrays, VERSION))


def restore(archive: Archive, offered: Encoder | None, label: str) -> Reference:
    check_name(archive.name)
    try:
        encoder, conversations = _encoder_of(archive, offered), checked(archive.dialogues)
        if archive.is_outdated:
            # An earlier detector learned other things, so learn again from the dialogues.
            remaining = masked(c for c in conversations if c.conversation_id != DELETED)
            return learn(archive.name, encoder, remaining)
        fitted = Detector.from_arrays(archive.arrays, [c.turns for c in conversations], archive.exemplars)
        reference = Reference(archive.name, encoder, conversations, fitted)
        # The hash shows only that the file is as it was written, so try the reference out.
        reference.compare(
            reference.score([Conversation("", fitted.exemplars[0].turns)]) * FEWEST_CONVERSATIONS
        )
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, msgspec.MsgspecError):
        raise OffscriptError(f"{label} has parts that do not fit together: rebuild it.") from None
    return reference


def _encoder_of(archive: Archive, offered: Encoder | None) -> Encoder:
    expected = archive.arrays["fingerprint"]
    if offered is not None and has_fingerprint(same := in_precision_of(archive.encoder, offered), expected):
        return same
    built = f"The reference {archive.name!r} was built with {archive.encoder}"
    try:
        encoder = load_encoder(archive.encoder)
    except OffscriptError as error:
        remedy = "provide that model (--encoder FOLDER), or rebuild the reference"
        raise OffscriptError(f"{built}: {remedy}. {error}") from error
    if not has_fingerprint(encoder, expected):
        raise OffscriptError(f"{built}, whose weights have changed since: rebuild the reference.")
    return encoder
