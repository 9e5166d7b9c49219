"""A reference: correct dialogues, what was learned from them, and the encoder that read them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from offscript.arrays import Floats, unit
from offscript.detector import CONVERSATION_FALSE_ALARM_RATE, Detector, Guidance, Score
from offscript.encoding.encoder import Encoder
from offscript.monitor.verdict import Verdict
from offscript.monitor.window_test import Strictness, WindowTest
from offscript.references.embedding import SCORED_TOGETHER, Log, checked, embed, in_any_format
from offscript.similarity.dialfork import PublishedFlow
from offscript.similarity.sketch import Sketches
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

PUBLISHED_DIALOGUES = 200
# Between an utterance and the centre of a step. Below it, another wording cannot be told from another step.
LEAST_COSINE = 0.5


class Reference:
    """Immutable, and safe to share between threads. Get one from `build_reference` or `load_reference`."""

    def __init__(self, name: str, encoder: Encoder, log: Sequence[Conversation], fit: Detector) -> None:
        self.name = name
        self.encoder = encoder
        # For Offscript's own packages. These may change in any release.
        self.conversations = log
        self.detector = fit
        self.window_test = WindowTest(fit)

    @cached_property
    def published(self) -> PublishedFlow:
        return PublishedFlow(self.detector.exemplars[:PUBLISHED_DIALOGUES])

    @cached_property
    def sketches(self) -> Sketches:
        return Sketches.unpacked(b"".join(Sketches.of(d).packed() for d in self.detector.exemplars))

    def __repr__(self) -> str:
        return f"<Reference {self.name!r} of {len(self.conversations)} dialogues>"

    @property
    def steps(self) -> tuple[str, ...]:
        """The steps of the procedure, each named by its usual words or its tool, in their usual order."""
        return tuple(self.detector.steps.names.tolist())

    def score(
        self, conversations: Log, *, false_alarm_rate: float = CONVERSATION_FALSE_ALARM_RATE
    ) -> list[Score]:
        """One score each. About `false_alarm_rate` of correct conversations get an `off_track_turn`."""
        _check_rate(false_alarm_rate)
        given = masked(checked(conversations))
        return [
            self.detector.score(dialogue, false_alarm_rate)
            for start in range(0, len(given), SCORED_TOGETHER)
            for dialogue in embed(given[start : start + SCORED_TOGETHER], self.encoder)
        ]

    def guard(
        self, conversation: object, *, false_alarm_rate: float = CONVERSATION_FALSE_ALARM_RATE
    ) -> Guidance:
        """Judge one conversation so far, whose last turn may be a reply that is not yet sent.

        It may be in any log format: as objects, such as a list of messages, or as their JSON. Of correct
        conversations, about `false_alarm_rate` are ever called off track, however often this is asked.
        """
        _check_rate(false_alarm_rate)
        (dialogue,) = embed(masked([so_far := in_any_format(conversation)]), self.encoder)
        return self.detector.guidance(dialogue, false_alarm_rate, self.name, so_far.has_empty_reply)

    def compare(
        self,
        scores: Iterable[Score],
        *,
        false_alarm_rate: float | None = None,
        threshold: float | None = None,
    ) -> Verdict:
        """Test one window of this reference's scores. Scores of another reference raise OffscriptError.

        By default the verdict is that of the service and of `offscript check`, which ask for a minimum
        effect. With a `false_alarm_rate` it is a plain significance test. A `threshold` on FlowKL
        replaces both.
        """
        strictness = Strictness(fixed_threshold=threshold)
        if false_alarm_rate is not None:
            _check_rate(false_alarm_rate)
            strictness = replace(strictness, false_alarm_rate=false_alarm_rate, minimum_effect=False)
        return self.window_test.compare(list(scores), strictness)


def _check_rate(false_alarm_rate: float) -> None:
    if not 0 < false_alarm_rate < 1:
        raise OffscriptError(f"false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}.")


def find_step(reference: Reference, text: str, siblings: Sequence[str]) -> int | None:
    """The step that means what `text` does.

    `siblings` name the other steps of the version that `text` is from. A step that is closer to a sibling is
    no match, so that a removed step does not pass its name to its neighbour.
    """
    cosines = reference.encoder.encode([text, *siblings]) @ _centres(reference).T
    if not cosines.size:
        return None
    best = int(cosines[0].argmax())
    return best if cosines[0, best] >= max(LEAST_COSINE, cosines[:, best].max()) else None


def _centres(reference: Reference) -> Floats:
    """Steps by dimensions. A tool's row is zero."""
    fit = reference.detector
    sums = np.zeros((len(fit.steps.names), fit.exemplars[0].vectors.shape[1]))
    for dialogue, score in zip(fit.exemplars, fit.baseline.scores, strict=False):
        for turn, step in zip(dialogue.places[:-1], score.path, strict=True):
            if step >= 0 and not fit.steps.is_tool[step]:
                sums[step] += dialogue.vectors[turn]
    return unit(sums)
