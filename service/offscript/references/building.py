"""Build a reference from correct dialogues."""

import re
from collections.abc import Sequence

import numpy as np

from offscript.detector import fit
from offscript.encoding.encoder import Encoder, Progress
from offscript.encoding.loading import load_encoder
from offscript.references.embedding import Log, checked, consent_of, embed
from offscript.references.redaction import DELETED
from offscript.references.reference import Reference
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.whole_masking import masked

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
    given = [c for c in checked(log) if c.conversation_id != DELETED]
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
    return Reference(name, encoder, shuffled, fit(dialogues, consent_of(encoder)))


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name != name.strip():
        raise OffscriptError("A reference's name must be 1 to 100 printable characters with no outer spaces.")
