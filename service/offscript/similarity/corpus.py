"""A reference's dialogues as the similarity measures need them. Each is slow to make, and made once."""

from collections.abc import Sequence
from functools import cached_property

from offscript.detector import Dialogue
from offscript.similarity.dialfork import PublishedFlow
from offscript.similarity.sketch import Sketches

PUBLISHED_DIALOGUES = 200


class Corpus:
    def __init__(self, dialogues: Sequence[Dialogue]) -> None:
        self.dialogues = dialogues

    @cached_property
    def published(self) -> PublishedFlow:
        return PublishedFlow(self.dialogues[:PUBLISHED_DIALOGUES])

    @cached_property
    def sketches(self) -> Sketches:
        return Sketches.unpacked(b"".join(Sketches.of(dialogue).packed() for dialogue in self.dialogues))
