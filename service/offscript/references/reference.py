"""A reference: correct dialogues, what was learned from them, and the encoder that read them."""

from collections.abc import Iterable, Sequence

from offscript.drift.verdict import Verdict
from offscript.encoding.encoder import Encoder
from offscript.flow.score import Score
from offscript.references.embedding import ConversationLike, checked, embed, masked
from offscript.references.fit import Fit
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError

CONVERSATION_FALSE_ALARM_RATE = 0.10
WINDOW_FALSE_ALARM_RATE = 0.001
# Bounds the vectors held at once, however many conversations a caller passes.
SCORED_TOGETHER = 512


class Reference:
    """Immutable, and safe to share between threads. Get one from `build_reference` or `load_reference`."""

    def __init__(self, name: str, encoder: Encoder, conversations: Sequence[Conversation], fit: Fit) -> None:
        self.name = name
        self.encoder = encoder
        self._conversations = conversations
        self._fit = fit

    def __repr__(self) -> str:
        return f"<Reference {self.name!r} of {len(self._conversations)} dialogues>"

    def score(
        self,
        conversations: Iterable[ConversationLike],
        *,
        false_alarm_rate: float = CONVERSATION_FALSE_ALARM_RATE,
    ) -> list[Score]:
        """One score each. About `false_alarm_rate` of correct conversations get an `off_track_turn`."""
        _check_rate(false_alarm_rate)
        given = masked(checked(conversations))
        return [
            self._fit.score(dialogue, false_alarm_rate)
            for start in range(0, len(given), SCORED_TOGETHER)
            for dialogue in embed(given[start : start + SCORED_TOGETHER], self.encoder)
        ]

    def compare(
        self,
        scores: Iterable[Score],
        *,
        false_alarm_rate: float = WINDOW_FALSE_ALARM_RATE,
        threshold: float | None = None,
    ) -> Verdict:
        """Test one window of this reference's scores. A `threshold` replaces the calibrated one."""
        _check_rate(false_alarm_rate)
        return self._fit.compare(list(scores), false_alarm_rate, threshold)


def _check_rate(false_alarm_rate: float) -> None:
    if not 0 < false_alarm_rate < 1:
        raise OffscriptError(f"false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}.")
