"""From a trace's measures to the evidence against a conversation, move by move.

A fault tends to show in one way and to last, while a correct dialogue is odd now and then in any way.
So each signal has a CUSUM (Page, 1954) of its own, and one wild move cannot outweigh a run of odd ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from offscript.arrays import Floats
from offscript.detector.dialogue import Dialogue
from offscript.detector.model import MEANING, NEW_PAIRS, ORDER, UNDUE, WORDING, WORDS, Trace
from offscript.detector.parameters import PARAMETERS

WEIGHTS, _LEAST_SPREADS, _ALLOWANCES = np.array(PARAMETERS.signals).T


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
    def __init__(self, scales: Scales, dialogue: Dialogue, trace: Trace) -> None:
        excess, (means, in_speech, spreads) = _excess(trace, scales.usual), scales.moments
        speaks, narrates = dialogue.speaks, dialogue.narrates[:, None]
        manner = excess - in_speech
        standard = (excess - means)[:, :NEW_PAIRS] / np.hypot(spreads[:NEW_PAIRS], _LEAST_SPREADS)
        standard *= np.where(speaks, 1, PARAMETERS.tool_weight)[:, None]
        standard[:, [WORDING, MEANING]] *= 1 - _new_voice(manner, dialogue)[:, None]
        costs = standard - _ALLOWANCES
        # Moves, and the end, by signals: what each move adds, and the running sums.
        self.costs: Floats = costs * ~narrates
        self._sums = _cusum(self.costs)
        # Narration is recognised only a turn later, so it counts at its own turn and no longer.
        self.total: Floats = np.where(narrates, (self._sums + costs).clip(0), self._sums) @ WEIGHTS
        # With hindsight, neither narration counts nor an end that is yet to come.
        counts = np.append(~dialogue.narrates[:-1], dialogue.finished)
        self.peak = int(np.where(counts, self.total, -1).argmax())
        # Straying early and for long scores high. Evidence that grows steadily ends at twice its mean.
        self.overall = 2 * float(self.total[counts].mean()) if counts.any() else 0.0
        spoken = manner[speaks & ~dialogue.narrates, NEW_PAIRS]
        self.new_wording = float(spoken.mean()) if len(spoken) else 0.0

    def departure(self, last: int) -> tuple[int, int]:
        """The move at which the evidence that stands at `last` began in earnest, and its main signal."""
        if not self._sums[last].any():
            return int(self.costs[: last + 1].max(axis=1).argmax()), int(self.costs[last].argmax())
        unbroken = np.logical_and.accumulate(self._sums[last::-1] > 0)[::-1]
        added = WEIGHTS * self.costs[: last + 1].clip(0) * unbroken
        by_move = added.sum(axis=1)
        first = int((by_move >= PARAMETERS.departure_share * by_move.max()).argmax())
        return first, int(added[first].argmax())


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
    excess, by_step = trace.measures.astype(float), [MEANING, WORDS, NEW_PAIRS]
    excess[:, by_step] -= trace.resembles @ usual[:, by_step] * (1, 1, PARAMETERS.voice.usual_pairs)
    excess[:, ORDER] -= trace.predicted @ usual[:, ORDER]
    return excess


def _new_voice(manner: Floats, dialogue: Dialogue) -> Floats:
    """For each move, the chance that the agent is putting things in other words.

    New word pairs suggest a rewording. Extra words suggest an addition instead, and a strange user turn or
    a move that was not due suggests another path.
    """
    voice = PARAMETERS.voice
    pairs, words, strangeness = manner[:, NEW_PAIRS:].T
    against = voice.words * words.clip(0) + voice.strange_user * strangeness + voice.allowance
    against += voice.undue * (manner[:, UNDUE] - voice.undue_allowance).clip(0)
    own = (voice.new_pairs * pairs - against) * dialogue.speaks
    counted = own * ~dialogue.narrates
    return np.asarray(expit(voice.prior + np.cumsum(counted) - counted + voice.latest * own))


@dataclass(frozen=True, eq=False)
class Limits:
    """The evidence that correct conversations stay under."""

    # For each move, how much of a usual conversation is still to come.
    remaining: Floats
    # The most that each reference dialogue reached, in rising order.
    peaks: Floats

    def urgency(self, evidence: Floats) -> Floats:
        """A false alarm costs more the earlier it interrupts, so early evidence counts for less."""
        remaining = self.remaining[np.arange(len(evidence)).clip(max=len(self.remaining) - 1)]
        return np.asarray(evidence / (1 + PARAMETERS.early_caution * np.sqrt(remaining)))

    def at(self, false_alarm_rate: float) -> float:
        # The conformal rank: a new healthy conversation exceeds it at no more than this rate.
        rank = int(np.ceil((len(self.peaks) + 1) * (1 - false_alarm_rate)))
        limit = self.peaks[min(rank, len(self.peaks)) - 1]
        if rank > len(self.peaks):
            # Rarer than the reference can show, so follow an exponential tail past its worst dialogue.
            tail = self.peaks[-len(self.peaks) // 5 :]
            limit += (tail.mean() - tail[0]) * np.log(1 / (false_alarm_rate * (len(self.peaks) + 1)))
        return max(float(limit), PARAMETERS.least_limit)


def remaining_shares(dialogues: Sequence[Dialogue]) -> Floats:
    lengths = np.array([len(dialogue.moves) for dialogue in dialogues])
    return np.array([(lengths[lengths > m] - 1 - m).mean() / lengths.mean() for m in range(lengths.max())])
