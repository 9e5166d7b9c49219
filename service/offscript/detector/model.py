"""The soft flow model: what the reference does after a similar past, and the evidence of a departure.

Every move of the exemplars is a state. A row of a trace depends only on the turns up to its move, so the
monitor and the guard share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offscript.arrays import Bools, Floats, Ints, expit
from offscript.detector.dialogue import Dialogue, NearDuplicates
from offscript.detector.parameters import PARAMETERS
from offscript.detector.patterns import END, FindingKind
from offscript.detector.wording import Lexicon

# A state's symbol is its tool's number, `END`, or one of these.
SPEECH, UNKNOWN_TOOL = -1, -2
# The columns of `Trace.measures`: five signals, and three that tell whether the agent has a new voice.
WORDING, MEANING, UNDUE, ORDER, REPETITION, NEW_PAIRS, WORDS, STRANGE_USER = range(8)
# The kind of finding that each of the five signals suggests.
_KINDS: tuple[FindingKind, ...] = ("new_step", "new_step", "out_of_order", "out_of_order", "repeated")
WEIGHTS, _LEAST_SPREADS = np.array(PARAMETERS.signals).T


@dataclass(frozen=True, eq=False)
class Trace:
    """One row for each move, and one for the end."""

    measures: Floats
    # Moves by states: their cosines, and those of the user's replies to them.
    meaning: Floats
    answered: Floats
    # Weights over states: which ones the move resembles, and which ones its context predicted.
    resembles: Floats
    predicted: Floats
    # The user's similarity to the closest user in the reference.
    familiarity: float
    # How much of a usual conversation is still to come, by the move's context or by its number, if less.
    remaining: Floats


class FlowModel:
    def __init__(self, exemplars: Sequence[Dialogue]) -> None:
        self._lexicon, self._duplicates = Lexicon([d.wordings for d in exemplars]), NearDuplicates(exemplars)
        tools = sorted({move.text for d in exemplars for move in d.moves if move.role == "tool_call"})
        self._tools = {name: symbol for symbol, name in enumerate(tools)}
        self.symbols = np.concatenate([self._symbols_of(d) for d in exemplars])
        self.owners = np.repeat(np.arange(len(exemplars)), [len(d.places) for d in exemplars])
        previous = np.concatenate([d.previous for d in exemplars])
        self._previous = np.where(previous < 0, -1, previous + np.searchsorted(self.owners, self.owners))
        self.narrates = np.concatenate([d.narrates for d in exemplars])
        self._by_agent, self._said = _distinct(np.concatenate([d.said for d in exemplars]))
        heard = np.concatenate([d.heard for d in exemplars])
        self._by_user, columns = _distinct(np.concatenate([heard, *(d.replies for d in exemplars)]))
        (self._heard, self._replies), self._unprompted = np.split(columns, 2), ~heard.any(axis=1)
        # Some encoders put unrelated sentences at a cosine of 0.7, others at 0.
        sample = np.concatenate([d.vectors for d in exemplars[:20]])[:300]
        self._unrelated = float(np.clip(np.quantile(sample @ sample.T, 0.05), 0, 0.8))
        self._echoes = np.concatenate([self._echo(d) for d in exemplars])
        left = np.concatenate([len(d.turns) - d.places for d in exemplars])
        left = left / np.mean([len(d.turns) for d in exemplars])
        numbers = np.concatenate([np.arange(len(d.places)) for d in exemplars])
        self._left_by_state = left.astype(np.float32)
        self._left_by_number = np.bincount(numbers, left) / np.bincount(numbers, left > 0).clip(1)

    def trace(self, dialogue: Dialogue, without: int | None = None) -> Trace:
        """`without` hides one exemplar, so that it can be traced as a new dialogue."""
        exemplars, familiarity = self._duplicates.unlike(dialogue, without)
        visible = exemplars[:, self.owners]

        match, meaning = self.match_moves(dialogue)
        # Relative to its best match, a move in other words is as sure of its place as the original.
        match *= visible
        match /= match.max(axis=1, keepdims=True).clip(PARAMETERS.full_match)
        resembles = _softmax(PARAMETERS.sharpness * match, visible)
        anywhere = visible / visible.sum(axis=1, keepdims=True, dtype=np.float32)
        by_user = self._cosines(np.concatenate([dialogue.heard, dialogue.replies]), self._by_user)
        prompts, is_prompted = by_user[: len(match)].take(self._heard, axis=1), dialogue.heard.any(axis=1)
        prompts[np.ix_(~is_prompted, self._unprompted)] = PARAMETERS.both_unprompted
        in_context = _softmax(self._context(dialogue, match, prompts), visible)
        predicted = (1 - PARAMETERS.jump) * in_context + PARAMETERS.jump * anywhere

        measures = np.empty((len(match), STRANGE_USER + 1), np.float32)
        measures[:, [WORDING, NEW_PAIRS]] = self._lexicon.novelty(dialogue.wordings, exemplars)
        measures[self._symbols_of(dialogue) == UNKNOWN_TOOL, WORDING] = 1
        measures[:, MEANING] = 1 - (meaning * visible).max(axis=1)
        nearness = (predicted * np.exp(PARAMETERS.sharpness / 2 * match)).sum(axis=1)
        measures[:, UNDUE] = 1 - np.log(nearness) / (PARAMETERS.sharpness / 2)
        # -log P(move | context) / P(move): how rare the move is cancels, and where it stands remains.
        measures[:, ORDER] = -np.log((resembles * predicted).sum(axis=1) * visible.sum(axis=1))
        usual_echo = np.maximum(resembles @ self._echoes, PARAMETERS.repeat_cosine)
        measures[:, REPETITION] = np.maximum(self._echo(dialogue) - usual_echo, 0)
        measures[:, WORDS] = np.log1p([wording.length for wording in dialogue.wordings])
        measures[:, STRANGE_USER] = (1 - (prompts * visible).max(axis=1)) * is_prompted
        by_number = self._left_by_number.take(np.arange(len(match)), mode="clip")
        remaining = np.minimum(predicted @ self._left_by_state, by_number)
        answered = by_user[len(match) :].take(self._replies, axis=1)
        return Trace(measures, meaning, answered, resembles, predicted, familiarity, remaining)

    def _cosines(self, a: Floats, b: Floats) -> Floats:
        """Rescaled so that unrelated texts are near 0 with any encoder."""
        return np.asarray(((a @ b.T - self._unrelated) / (1 - self._unrelated)).clip(0, 1))

    def match_moves(self, dialogue: Dialogue) -> tuple[Floats, Floats]:
        """Moves by states, from 0 to 1: in all, and by meaning alone. Calls and the end match exactly."""
        words = self._lexicon.match(dialogue.wordings)
        meaning = self._cosines(dialogue.said, self._by_agent).take(self._said, axis=1)
        blend = (1 - PARAMETERS.wording_weight) * meaning + PARAMETERS.wording_weight * words
        # The same text is a full match, even where it has no common term.
        match = np.where(meaning > 0.999, 1, blend)
        silent = ~dialogue.speaks
        match[silent] = meaning[silent] = self._symbols_of(dialogue)[silent, None] == self.symbols
        return np.asarray(match, np.float32), meaning

    def _symbols_of(self, dialogue: Dialogue) -> Ints:
        moves = dialogue.moves
        symbols = (SPEECH if m.role == "agent" else self._tools.get(m.text, UNKNOWN_TOOL) for m in moves)
        return np.array([*symbols, END])

    def _context(self, dialogue: Dialogue, match: Floats, prompts: Floats) -> Floats:
        """Moves by states: how alike their pasts are."""
        logits = PARAMETERS.prompt_weight * prompts
        # The last row and column stand for the start, which matches itself alone.
        earlier = np.zeros((len(match) + 1, match.shape[1] + 1), np.float32)
        earlier[:-1, :-1], earlier[-1, -1] = match, 1
        rows, columns = np.append(dialogue.previous, -1), np.append(self._previous, -1)
        for weight in PARAMETERS.history_weights:
            earlier = earlier[rows].take(columns, axis=1)
            logits += weight * earlier[:-1, :-1]
        return logits

    def _echo(self, dialogue: Dialogue) -> Floats:
        """Each move's greatest cosine with an earlier move of the same dialogue."""
        said, echoes = dialogue.said, []
        counted = said * ~dialogue.narrates[:, None]
        for start in range(0, len(said), PARAMETERS.repeat_moves):
            first, end = max(0, start - PARAMETERS.repeat_moves), start + PARAMETERS.repeat_moves
            cosines = self._cosines(said[start:end], counted[first:end])
            echoes.append(np.tril(cosines, start - first - 1).max(axis=1))
        return np.concatenate(echoes)


def _distinct(rows: Floats) -> tuple[Floats, Ints]:
    """The rows that differ, and each row's place among them. A product with these few is far quicker."""
    _, first, places = np.unique(
        rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True
    )
    # By columns, which more than halves the time of a product with one dialogue's few rows.
    return np.asfortranarray(rows[first]), places


def _softmax(logits: Floats, visible: Bools) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * visible
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Scales:
    """What is usual for the reference's own dialogues, each held out."""

    # States by measures.
    usual: Floats
    # For each measure's excess over the usual: its mean, its mean in speech, and its spread.
    moments: Floats
    # 1 where users hold a conversation, and 0 where they hand over a task in a message or two. The
    # procedure then lies in the calls and not in the talk.
    talk: Floats

    @property
    def weights(self) -> Floats:
        """The weight of the flow, and the weight of the rules."""
        in_talk, in_tasks = np.array([PARAMETERS.in_talk, PARAMETERS.in_tasks])
        return np.asarray(self.talk * in_talk + (1 - self.talk) * in_tasks)


class Evidence:
    """What a trace's measures hold against a conversation, move by move.

    A fault tends to show in one way and to last, while a correct dialogue is odd now and then in any way.
    So each signal has its own CUSUM (Page, 1954), and one wild move cannot outweigh a run of odd ones.
    """

    def __init__(self, scales: Scales, dialogue: Dialogue, trace: Trace) -> None:
        excess, (means, in_speech, spreads) = _excess(trace, scales.usual), scales.moments
        speaks, narrates = dialogue.speaks, dialogue.narrates[:, None]
        manner = excess - in_speech
        standard = (excess - means)[:, :NEW_PAIRS] / np.hypot(spreads[:NEW_PAIRS], _LEAST_SPREADS)
        standard *= np.where(speaks, 1, PARAMETERS.tool_weight)[:, None]
        standard[:, [WORDING, MEANING]] *= 1 - _new_voice(manner, dialogue)[:, None]
        costs = standard - 1
        # Moves, and the end, by signals: what each move adds, and the running sums.
        self.costs: Floats = costs * ~narrates
        self._sums = _cusum(self.costs)
        # Narration is recognised only a turn later, so it counts at its own turn and no longer.
        self.total: Floats = np.where(narrates, (self._sums + costs).clip(0), self._sums) @ WEIGHTS
        # With hindsight, neither narration counts nor an end that is yet to come.
        counts = np.append(~dialogue.narrates[:-1], dialogue.finished)
        self.peak = int(np.where(counts, self.total, -1).argmax())
        # An early departure spoils more, so the first move counts twice as much as the last.
        # Evidence that grows steadily ends at 9/4 of that mean.
        mean = np.average(self.total[counts], weights=np.linspace(2, 1, counts.sum())) if counts.any() else 0
        self.overall = 9 / 4 * float(mean)
        # A false alarm costs more the earlier it interrupts, so early evidence counts for less.
        self.urgency: Floats = 1 / (1 + PARAMETERS.early_caution * np.sqrt(trace.remaining))
        spoken = manner[speaks & ~dialogue.narrates, NEW_PAIRS]
        self.new_wording = float(spoken.mean()) if len(spoken) else 0.0

    def by_move(self, weight: float) -> Floats:
        return np.asarray(self.costs.clip(0) @ (WEIGHTS * weight))

    def departure(self, last: int) -> tuple[int, FindingKind]:
        """The move at which the evidence that stands at `last` began in earnest, and its kind."""
        if not self._sums[last].any():
            return int(self.costs[: last + 1].max(axis=1).argmax()), _KINDS[self.costs[last].argmax()]
        unbroken = np.logical_and.accumulate(self._sums[last::-1] > 0)[::-1]
        added = WEIGHTS * self.costs[: last + 1].clip(0) * unbroken
        by_move = added.sum(axis=1)
        first = int((by_move >= PARAMETERS.departure_share * by_move.max()).argmax())
        return first, _KINDS[added[first].argmax()]


def learn_scales(dialogues: Sequence[Dialogue], traces: Sequence[Trace]) -> Scales:
    usual = np.concatenate([trace.measures for trace in traces])
    excess = np.concatenate([_excess(trace, usual)[:-1] for trace in traces])
    counts = ~np.concatenate([dialogue.narrates[:-1] for dialogue in dialogues])
    spoken = counts & np.concatenate([dialogue.speaks[:-1] for dialogue in dialogues])
    in_speech = excess[spoken].sum(axis=0) / max(spoken.sum(), 1)
    moments = np.array([excess[counts].mean(axis=0), in_speech, excess[counts].std(axis=0)])
    return Scales(usual, moments, np.array(_talk(dialogues)))


def _talk(dialogues: Sequence[Dialogue]) -> float:
    if not any(move.role == "tool_call" for dialogue in dialogues for move in dialogue.moves):
        return 1.0
    messages = np.mean([len({t.text for t in d.turns if t.role == "user"}) for d in dialogues])
    return float(np.interp(messages, PARAMETERS.conversational_messages, (0, 1)))


def _cusum(costs: Floats) -> Floats:
    """One-sided, along the first axis."""
    total = np.cumsum(costs, axis=0)
    return np.asarray(total - np.minimum.accumulate(total, axis=0).clip(max=0))


def _excess(trace: Trace, usual: Floats) -> Floats:
    """Some steps are worded afresh every time, and some places are loose. Subtract what is usual there."""
    excess, by_step = trace.measures.astype(float), [MEANING, WORDS]
    excess[:, by_step] -= trace.resembles @ usual[:, by_step]
    excess[:, ORDER] -= trace.predicted @ usual[:, ORDER]
    return excess


def _new_voice(manner: Floats, dialogue: Dialogue) -> Floats:
    """For each move, the chance that the agent is putting things in other words.

    New word pairs suggest a rewording. Extra words suggest an addition instead, and a strange user turn or
    a move that was not due suggests another path.
    """
    pairs, words, strangeness = manner[:, NEW_PAIRS:].T
    against = PARAMETERS.voice_words * words.clip(0) + PARAMETERS.voice_strange_user * strangeness
    against += PARAMETERS.voice_allowance
    against += PARAMETERS.voice_undue * (manner[:, UNDUE] - PARAMETERS.voice_undue_allowance).clip(0)
    odds = (PARAMETERS.voice_new_pairs * pairs - against) * dialogue.speaks
    counted = odds * ~dialogue.narrates
    return np.asarray(expit(PARAMETERS.voice_prior + np.cumsum(counted) - counted + odds))


def limit_at(peaks: Floats, false_alarm_rate: float) -> float:
    """The evidence that a new correct conversation passes at no more than this rate, by its conformal rank.

    `peaks` rise. An infinite peak is a dialogue that is flagged whatever the limit, and uses up the rate.
    """
    rank, finite = int(np.ceil((len(peaks) + 1) * (1 - false_alarm_rate))), peaks[np.isfinite(peaks)]
    finite = finite if len(finite) else np.zeros(1)
    limit = finite[min(rank, len(finite)) - 1]
    if rank > len(peaks):
        # Rarer than the reference can show, so follow an exponential tail past its worst dialogue.
        tail = finite[-len(finite) // 5 :]
        limit += (tail.mean() - tail[0]) * np.log(1 / (false_alarm_rate * (len(peaks) + 1)))
    return max(float(limit), PARAMETERS.least_limit)
