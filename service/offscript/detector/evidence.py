"""From a trace's measures to the evidence against a conversation, move by move.

A fault tends to show in one way and to last, while a correct dialogue is odd now and then in any way.
So each signal has a CUSUM (Page, 1954) of its own, and one wild move cannot outweigh a run of odd ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from offscript.arrays import Bools, Floats
from offscript.detector.dialogue import Dialogue
from offscript.detector.model import MEANING, NEW_PAIRS, ORDER, UNDUE, WORDING, WORDS, Trace
from offscript.detector.parameters import PARAMETERS


@dataclass(frozen=True, eq=False)
class Evidence:
    # Moves, and the end, by signals: what each adds, and what has gathered.
    costs: Floats
    gathered: Floats
    # For each move, the weighted sum of what has gathered.
    total: Floats
    # Which of those count with hindsight: neither narration, nor an end yet to come.
    counts: Bools
    # By how much its speech is newer than the reference's usual, on average.
    new_wording: float

    @property
    def overall(self) -> float:
        """The earlier a conversation strays and the longer it stays away, the higher.

        Twice the mean, which for evidence that grows steadily is where it ends.
        """
        return 2 * float(self.total[self.counts].mean()) if self.counts.any() else 0.0

    @property
    def peak(self) -> int:
        return int(np.where(self.counts, self.total, -1).argmax())

    def departure(self, last: int) -> tuple[int, int]:
        """The move at which the evidence that stands at `last` began in earnest, and its main signal."""
        weights = np.array([signal.weight for signal in PARAMETERS.signals])
        standing = weights * self.gathered[last]
        if not standing.any():
            return int(self.costs[: last + 1].max(axis=1).argmax()), int(self.costs[last].argmax())
        unbroken = np.logical_and.accumulate(self.gathered[last::-1] > 0)[::-1]
        added = weights * self.costs[: last + 1].clip(0) * unbroken
        by_move = added.sum(axis=1)
        first = int((by_move >= PARAMETERS.departure_share * by_move.max()).argmax())
        return first, int(added[first].argmax())


@dataclass(frozen=True, eq=False)
class Scales:
    """What is usual for the reference's own dialogues, each read as a stranger."""

    # States by measures.
    usual: Floats
    # Of each measure, once that is allowed for: its mean, its mean in speech, and its spread.
    moments: Floats
    # 1 where users hold a conversation, and 0 where they hand over a task in a message or two. The
    # procedure then lies in the calls and not in the talk.
    talk: Floats

    @property
    def weights(self) -> Floats:
        """What the flow counts for, and what the rules do."""
        in_talk, in_tasks = np.array([PARAMETERS.in_talk, PARAMETERS.in_tasks])
        return np.asarray(self.talk * in_talk + (1 - self.talk) * in_tasks)

    def evidence(self, dialogue: Dialogue, trace: Trace) -> Evidence:
        weights, least_spreads, allowances = np.array(PARAMETERS.signals).T
        excess, (means, in_speech, spreads) = _excess(trace, self.usual), self.moments
        speaks, narrates = dialogue.speaks, dialogue.narrates[:, None]
        manner = excess - in_speech
        standard = (excess - means)[:, :NEW_PAIRS] / np.hypot(spreads[:NEW_PAIRS], least_spreads)
        standard *= np.where(speaks, 1, PARAMETERS.tool_weight)[:, None]
        standard[:, [WORDING, MEANING]] *= 1 - _new_voice(manner, dialogue)[:, None]
        costs = standard - allowances
        # Narration is known for what it is only a turn later, so it counts at its own turn and no longer.
        gathered = _cusum(costs * ~narrates)
        total = np.where(narrates, (gathered + costs).clip(0), gathered) @ weights
        spoken = manner[speaks & ~dialogue.narrates, NEW_PAIRS]
        counts = np.append(~dialogue.narrates[:-1], dialogue.finished)
        return Evidence(
            costs * ~narrates, gathered, total, counts, float(spoken.mean()) if len(spoken) else 0.0
        )


def learn_scales(dialogues: Sequence[Dialogue], traces: Sequence[Trace]) -> Scales:
    """From the exemplars."""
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
    """Some steps are worded afresh every time, and some places are loose. That much is forgiven."""
    excess, by_step = trace.measures.astype(float), [MEANING, WORDS, NEW_PAIRS]
    excess[:, by_step] -= trace.resembles @ usual[:, by_step] * (1, 1, PARAMETERS.voice.usual_pairs)
    excess[:, ORDER] -= trace.predicted @ usual[:, ORDER]
    return excess


def _new_voice(manner: Floats, dialogue: Dialogue) -> Floats:
    """For each move, the chance that the agent is putting things in other words.

    New words speak for that. More words than the step usually has speak of an addition, and a user
    who says strange things, or a move that was not due, of another path.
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
