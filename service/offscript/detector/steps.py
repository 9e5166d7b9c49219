"""Readable steps: groups of moves that do the same job, each named by a typical one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offscript.arrays import Floats, Ints, cluster_similarities, sums_by, unit
from offscript.detector.dialogue import Dialogue
from offscript.detector.model import NOVELTY, Trace
from offscript.detector.parameters import PARAMETERS
from offscript.detector.score import END, MINOR, NEW, Steps
from offscript.detector.states import SPEECH, States

NAME_CHARACTERS = 120


@dataclass(frozen=True, eq=False)
class StepMatcher(Steps):
    """Tells which step a move is, from the states that it resembles."""

    of_state: Ints

    def path(self, trace: Trace) -> Ints:
        """The step of each move."""
        voted = (trace.resembles[:-1] @ self._members).argmax(axis=1) + END
        least = np.where(
            trace.signals[:-1, NOVELTY] >= PARAMETERS.new_wording,
            PARAMETERS.doubtful_below_match,
            PARAMETERS.new_below_match,
        )
        return np.where((trace.best_match[:-1] < least) | (voted == END), NEW, voted)

    def chances(self, trace: Trace) -> Floats:
        """Moves by steps: how likely each move is to be that step."""
        return np.asarray(trace.resembles @ self._members[:, -END:])

    def due(self, trace: Trace) -> Floats:
        """For each step, the highest chance that the reference gave it at any point."""
        return np.asarray((trace.predicted @ self._members[:, -END:]).max(axis=0))

    def expected(self, trace: Trace, move: int) -> list[tuple[int, float]]:
        """Up to three steps that the reference takes at this move, each with its chance."""
        chances = trace.predicted[move] @ self._members
        likely = [(int(column) + END, float(chances[column])) for column in np.argsort(-chances)[:4]]
        return [(step, chance) for step, chance in likely if step != MINOR and chance >= 0.1][:3]

    @cached_property
    def _members(self) -> Floats:
        return np.asarray(self.of_state[:, None] == np.arange(END, len(self.names)), np.float32)


def learn_steps(exemplars: Sequence[Dialogue], states: States) -> StepMatcher:
    speech = np.flatnonzero(states.symbols == SPEECH)
    match = np.concatenate([states.match_moves(d)[d.speaks][:, speech] for d in exemplars])
    phrasings = cluster_similarities(match, PARAMETERS.phrasing_distance)
    replies = np.concatenate([_replies(d) for d in exemplars])[speech]
    jobs = _merge_phrasings(phrasings, states.said[speech], replies, states.owners[speech], len(exemplars))
    groups = states.symbols + len(speech)
    groups[speech] = jobs

    texts = [text for d in exemplars for text in (*(move.text for move in d.moves), "")]
    is_move = states.symbols != END
    members = [np.flatnonzero(is_move & (groups == group)) for group in np.unique(groups[is_move])]
    members.sort(key=lambda own: -len(set(states.owners[own])))
    fewest = max(PARAMETERS.step_dialogues, PARAMETERS.step_share * len(exemplars))
    # A tool is a step however rare, because its name needs no guessing.
    kept = [own for own in members if states.symbols[own[0]] >= 0 or len(set(states.owners[own])) >= fewest]
    kept = sorted(kept[: PARAMETERS.most_steps], key=lambda own: float(states.progress[own].mean()))

    of_state, names = np.where(is_move, MINOR, END), []
    for step, own in enumerate(kept):
        of_state[own] = step
        names.append(_shorten(texts[_typical(own, speech, match)]))
    is_tool = np.array([states.symbols[own[0]] >= 0 for own in kept], bool)
    return StepMatcher(np.array(_distinct(names), dtype=str), is_tool, of_state)


def _replies(dialogue: Dialogue) -> Floats:
    """What follows each move. The last column marks that nothing does."""
    following = dialogue.places + 1
    exists = following < len(dialogue.turns)
    return np.column_stack([dialogue.rows(following, exists), ~exists])


def _merge_phrasings(labels: Ints, said: Floats, replies: Floats, owners: Ints, dialogues: int) -> Ints:
    """Two phrasings are one step if they sound alike, get like replies, and stand in for each other."""
    if not len(labels):
        return labels
    texts, answers = sums_by(labels, said), sums_by(labels, replies)
    present = (sums_by(labels, np.eye(dialogues, dtype=np.float32)[owners]) > 0).astype(np.float32)
    sounds, gets = unit(texts), unit(answers)

    def fitness(rows: slice) -> Floats:
        counts = present.sum(axis=1)
        exclusive = (
            present[rows] @ present.T
            <= PARAMETERS.same_job_overlap * np.outer(counts[rows], counts) / dialogues
        )
        alike = np.sqrt((sounds[rows] @ sounds.T).clip(0) * (gets[rows] @ gets.T).clip(0))
        return np.asarray(alike * exclusive)

    scores = fitness(slice(None))
    np.fill_diagonal(scores, 0)
    while scores.flat[best := int(scores.argmax())] >= PARAMETERS.same_job_similarity:
        kept, gone = divmod(best, len(scores))
        labels = np.where(labels == gone, kept, labels)
        texts[kept] += texts[gone]
        answers[kept] += answers[gone]
        present[kept] = np.maximum(present[kept], present[gone])
        sounds[kept], gets[kept], sounds[gone] = unit(texts[kept]), unit(answers[kept]), 0
        scores[kept] = scores[:, kept] = fitness(slice(kept, kept + 1))[0]
        scores[gone] = scores[:, gone] = scores[kept, kept] = 0
    return labels


def _typical(own: Ints, speech: Ints, match: Floats) -> int:
    if own[0] not in speech:
        return int(own[0])
    rows = np.searchsorted(speech, own)
    return int(own[match[np.ix_(rows, rows)].mean(axis=1).argmax()])


def _shorten(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= NAME_CHARACTERS else line[: NAME_CHARACTERS - 3].rsplit(" ", 1)[0] + "..."


def _distinct(names: Sequence[str]) -> list[str]:
    return [name if name not in names[:step] else f"{name} ({step + 1})" for step, name in enumerate(names)]
