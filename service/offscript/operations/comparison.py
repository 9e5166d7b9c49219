"""Compare two versions of an agent, with no reference.

A detector knows only what its own dialogues keep to, so each version is the standard in turn: an added step
is one that the old version lacks, and a repaired rule is one that the old version breaks.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import compress, takewhile
from typing import Any, NamedTuple

import numpy as np

from offscript.arrays import Floats
from offscript.detector import FAULTS, MINOR, NEW, PARAMETERS, Finding, Pattern, Sample, Score, outcome_of
from offscript.encoding.encoder import Encoder
from offscript.monitor.statistics import rise_interval
from offscript.monitor.verdict import FEWEST_CONVERSATIONS
from offscript.monitor.window_test import Strictness, WindowTest, clearest
from offscript.operations.measures import Measure, is_answered, measures_of
from offscript.references.building import FEWEST_DIALOGUES, learn
from offscript.references.conditions import OutcomeField
from offscript.references.reference import Reference
from offscript.references.routing import taken_by
from offscript.rules.declared import Rules
from offscript.views import INLINE, View, as_json
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

# With fewer on either side, finding no difference says too little.
ENOUGH_CONVERSATIONS = 30
# With fewer, a step that is lost in three conversations of ten often goes unseen.
AMPLE_CONVERSATIONS = 60
# More would add to the wait, and find only moves too small to count.
MOST_CONVERSATIONS = 1_000
MOST_CHANGES, MOST_EXAMPLES, MOST_NAMED = 12, 3, 3
# The false-alarm rate of the test on steps, by the standard version. Most goes to the loss of an old step.
STEP_RATES = {"old": 0.05, "new": 0.008}
# Each tested kind of measure has this false-alarm rate. The other kinds count gaps in the log.
MEASURE_RATE, _TESTED = 0.025, ("outcome", "rule", "no_reply")
_NEEDED = f"it takes {ENOUGH_CONVERSATIONS} conversations of each version"
_CAVEAT = f" With under {AMPLE_CONVERSATIONS} conversations of a version, only a large change would show."
_OF_STEPS = ("vanished", "appeared")
_IN_GENERAL = {
    "off_procedure": "conversations stray from the {} version's procedure, at no step in particular",
    "new_step": "the agent says things that the {} version does not",
}
# Gives users' names for the steps of a fit, by each step's text.
Naming = Callable[[Reference], Mapping[str, str]]


class Version(NamedTuple):
    name: str
    conversations: Sequence[Conversation]


class Side(View):
    name: str
    conversations: int
    left_out: int
    more_needed: int


class Move(View):
    old_share: float
    new_share: float
    difference: float
    interval: tuple[float, float]


class Example(View):
    version: str
    conversation_id: str
    turn: int
    # None where the conversation ends.
    said: str | None


class Difference(View):
    kind: str
    description: str
    step: str | None
    # Counts the conversations that show what `description` says.
    showing: Move
    # The same, except that for a vanished step it counts those that have the step.
    move: Move = field(metadata=INLINE)
    examples: list[Example]
    # None for a measure that is not tested.
    beyond_chance: bool | None = True


class Comparison(View):
    workflow: str | None
    wording_changed: bool
    traffic_changed: bool
    changes: list[Difference]
    old: Side
    new: Side
    # Moved or not. Those that moved beyond chance also lead `changes`.
    measures: list[Difference]

    @property
    def steps(self) -> list[Difference]:
        return [change for change in self.changes if change not in self.measures]

    @property
    def status(self) -> str:
        if self.changes:
            return "different"
        if self.old.more_needed or self.new.more_needed:
            return "too_little_data"
        return "reworded" if self.wording_changed else "same"

    @property
    def summary(self) -> str:
        sides, traffic = (self.old, self.new), " Users open with other requests." * self.traffic_changed
        if self.changes:
            moved = [one for one in self.measures if one.beyond_chance]
            lead = f"The results differ: {'; '.join(map(_trend, moved[:MOST_NAMED]))}." * bool(moved)
            steps = " The procedure differs." * bool(self.steps)
            wording = (" So does the wording." if steps else " The wording differs.") * self.wording_changed
            return (lead + steps + wording + traffic).strip()
        kinds = {one.kind for one in self.measures}
        if more := " and ".join(f"{s.more_needed} more of {s.name}" for s in sides if s.more_needed):
            return f"Too little data: {_NEEDED}{' with the outcome' * ('no_outcome' in kinds)}, so {more}."
        caveat = _CAVEAT * any(side.conversations < AMPLE_CONVERSATIONS for side in sides)
        caveat += " Some conversations could not be judged by every rule." * ("not_judged" in kinds)
        return f"The same procedure{', in other words' * self.wording_changed}.{traffic}{caveat}"

    def as_json(self) -> Any:
        verdict = {"status": self.status, "different": bool(self.changes), "summary": self.summary}
        return as_json(verdict | vars(self))


def compare_versions(
    old: Version,
    new: Version,
    encoder: Encoder,
    workflow: str | None = None,
    outcome: OutcomeField | None = None,
    rules: Rules | None = None,
    naming: Naming | None = None,
) -> Comparison:
    """The same input gives the same result."""
    samples = _sampled(old), _sampled(new)
    log, named = [*samples[0], *samples[1]], rules and rules.workflow
    if named and named != workflow and (workflow or not all(taken_by(named, log))):
        raise OffscriptError(f"The rules are for the workflow {named!r}: choose that with --workflow.")
    measured = measures_of(log, outcome, rules)
    measures = _differences(measured, log, len(samples[0]))
    before, after = (list(filter(is_answered, sample)) for sample in samples)
    directions = [
        _Direction(standard, learn("compared", encoder, own), other)
        for standard, own, other in (("old", before, after), ("new", after, before))
        if len(own) >= FEWEST_DIALOGUES and len(other) >= FEWEST_CONVERSATIONS
    ]
    # Often only one direction sees it, since the more varied wording contains the other.
    is_reworded = any(one.verdict.wording_changed for one in directions)
    for direction in directions if is_reworded else ():
        direction.allow_for_rewording()
    found = {change.description: change for one in directions for change in one.differences(naming)}.values()
    changes = [change for change in found if not _is_echo(change, found)]
    # Causes come first: a fault makes steps go missing, and a missing step breaks rules and order.
    changes.sort(key=lambda c: (c.step is None, c.kind not in _OF_STEPS, -abs(c.move.difference)))
    changes.sort(key=lambda c: c.kind not in FAULTS)
    changes = [one for one in measures if one.beyond_chance] + changes[:MOST_CHANGES]

    def side(version: Version, sample: Sequence[Conversation], start: int) -> Side:
        rows = range(start, start + len(sample))
        known = [sum(row in one.holds for row in rows) for one in measured if one.kind == "outcome"]
        needed = 0 if changes else max(0, ENOUGH_CONVERSATIONS - min([sum(map(is_answered, sample)), *known]))
        return Side(version.name, len(sample), sum(not c.finished for c in version.conversations), needed)

    new_traffic = any(one.verdict.traffic_changed for one in directions) and _users_changed(*samples, encoder)
    sides = side(old, samples[0], 0), side(new, samples[1], len(samples[0]))
    return Comparison(workflow, is_reworded, new_traffic, changes, *sides, measures)


def _differences(measures: Sequence[Measure], log: Sequence[Conversation], split: int) -> list[Difference]:
    """The new version starts at `split`. Fisher's exact test decides, with Bonferroni's correction."""
    # It is slow to import, and every command on the database loads this module.
    from scipy.stats import fisher_exact

    found = []
    # A rule that neither version breaks cannot differ, so it takes no part of the rate.
    tested = [one.kind for one in measures if any(one.holds.values())]
    for kind, words, holds, turns in measures:
        rows = {"old": [n for n in holds if n < split], "new": [n for n in holds if n >= split]}
        if not all(rows.values()):
            continue
        counts = [(sum(holds[n] for n in own), len(own)) for own in rows.values()]
        move = _move(*[(count / size, size) for count, size in counts])
        chance = fisher_exact([(count, size - count) for count, size in counts]).pvalue
        is_beyond = bool(chance * max(tested.count(kind), 1) < MEASURE_RATE) if kind in _TESTED else None
        # An outcome that fell is best seen in the new conversations that lack it.
        has_fallen, is_outcome = move.difference < 0, kind == "outcome"
        version = "old" if has_fallen and not is_outcome else "new"
        shown = [n for n in rows[version] if holds[n] != (has_fallen and is_outcome)][:MOST_EXAMPLES]
        examples = [_example(version, log[n], turns.get(n, max(len(log[n].turns) - 1, 0))) for n in shown]
        found.append(Difference(kind, words, None, move, move, examples, is_beyond))
    # Among an outcome's values, the value that lost most leads.
    found.sort(key=lambda d: d.move.difference if d.kind == "outcome" else -abs(d.move.difference))
    return sorted(found, key=lambda d: (d.kind != "outcome", not d.beyond_chance))


def _users_changed(old: Sequence[Conversation], new: Sequence[Conversation], encoder: Encoder) -> bool:
    """Only a user's first turn counts, and only after the same greeting: other turns answer the agent."""
    log = [conversation.turns for conversation in (*old, *new)]
    greetings = [" ".join(t.text for t in takewhile(lambda t: t.role != "user", turns)) for turns in log]
    firsts = [next((turn.text for turn in turns if turn.role == "user"), "") for turns in log]
    return _differ(encoder.encode(firsts), len(old)) and not _differ(encoder.encode(greetings), len(old))


def _differ(vectors: Floats, split: int) -> bool:
    """Whether the means before and after the split lie further apart than under 99 shuffles, a test at 1%."""
    weights = np.where(np.arange(len(vectors)) < split, 1 / split, -1 / (len(vectors) - split))
    shuffled = np.random.default_rng(0).permuted(np.tile(weights, (99, 1)), axis=1)
    # The margin is for rounding, where every text is the same.
    return bool(np.linalg.norm(weights @ vectors) > np.linalg.norm(shuffled @ vectors, axis=1).max() + 1e-4)


def _move(old: tuple[float, int], new: tuple[float, int]) -> Move:
    """From each version's share and size."""
    return Move(old[0], new[0], new[0] - old[0], rise_interval(*old, *new))


def _trend(change: Difference) -> str:
    old, new = change.move.old_share, change.move.new_share
    return f"{change.description} in {new:.0%}, {'up' if new > old else 'down'} from {old:.0%}"


def _example(version: str, conversation: Conversation, turn: int) -> Example:
    said = conversation.turns[turn].text if turn < len(conversation.turns) else None
    return Example(version, conversation.conversation_id, turn, said)


class _Direction:
    """The other version's conversations, tested as one window against a reference of the standard version."""

    def __init__(self, standard: str, reference: Reference, other: Sequence[Conversation]) -> None:
        self._standard, self._reference, self._other = standard, reference, other
        fit = reference.detector
        own = [reference.conversations[position] for position in (*fit.kept, *fit.set_aside)]
        # The other version has its odd conversations too, so those that the fit set aside count again.
        held_out = [*fit.baseline.scores, *reference.score(own[len(fit.kept) :])]
        self._test = WindowTest(fit, Sample(list(map(self._with_failures, held_out, own))))
        self._scores = list(map(self._with_failures, reference.score(other), other))
        self._strictness = Strictness(step_rate=STEP_RATES[standard])
        self.verdict = self._test.compare(self._scores, self._strictness)

    def allow_for_rewording(self) -> None:
        """One step may be put in two ways, and then seem to be two branches of which the other lacks one."""
        fit = self._reference.detector
        is_branch = (fit.baseline.has.mean(axis=0)[:NEW] < PARAMETERS.usual_share) & ~fit.steps.is_tool
        branches = [Pattern("missing", step) for step in compress(self._test.steps, is_branch)]
        self.verdict = self._test.excusing(branches).compare(self._scores, self._strictness)

    def differences(self, naming: Naming | None) -> Iterator[Difference]:
        changes = self.verdict.changes if self.verdict.drifted else ()
        names = naming(self._reference) if naming and changes else {}
        # The verdict also lists small rises. Those within chance are left out, unless there is no other.
        for change in [c for c in changes if c.interval and c.interval[0] > 0] or changes[:1]:
            pattern = change.pattern
            kind, words = self._in_words(pattern.named(names))
            step = pattern.step.text if pattern.step and pattern.number != NEW else None
            move = self._move(change.reference_share, change.live_share)
            showing = self._move(change.expected, change.observed) if kind == "vanished" else move
            yield Difference(kind, words, step, showing, move, list(self._examples(pattern)))

    def _with_failures(self, score: Score, conversation: Conversation) -> Score:
        """The detector has no finding for a tool that often fails anyway, nor for an unknown tool."""
        tools = {step.text: step.number for step in self._reference.detector.steps.listed if step.is_tool}
        found = {finding.turn for finding in score.findings if finding.kind == "failed"}
        failures = (
            Finding("failed", index, tools.get(turn.text, MINOR), PARAMETERS.clear_finding)
            for index, turn in enumerate(conversation.turns)
            if turn.role == "tool_call" and index not in found and outcome_of(turn) == "failed"
        )
        return replace(score, findings=(*score.findings, *failures))

    def _in_words(self, pattern: Pattern) -> tuple[str, str]:
        """A change's kind and description, as they read from the old version to the new."""
        is_rise, kind = self._standard == "old", "new_step" if pattern.number == NEW else pattern.kind
        if kind == "missing":
            added = Pattern("appeared", pattern.step)
            return ("vanished", str(pattern)) if is_rise else ("appeared", str(added))
        if kind in _IN_GENERAL and pattern.number in (None, NEW):
            return kind, _IN_GENERAL[kind].format(self._standard)
        return kind, str(pattern) if is_rise else f"less often: {pattern}"

    def _move(self, own_share: float, other_share: float) -> Move:
        own, other = (own_share, len(self._reference.conversations)), (other_share, len(self._other))
        return _move(own, other) if self._standard == "old" else _move(other, own)

    def _examples(self, pattern: Pattern) -> Iterator[Example]:
        turns = self._test.showing(pattern, self._scores)
        if pattern.kind == "missing" and pattern.step:
            turns = _turns_without(pattern.step.number, self._scores) | turns
        for row in clearest(turns, self._scores)[:MOST_EXAMPLES]:
            yield _example("new" if self._standard == "old" else "old", self._other[row], turns[row])


def _sampled(version: Version) -> list[Conversation]:
    """A conversation that was cut short lacks steps through no fault of the agent."""
    usable = [conversation for conversation in version.conversations if conversation.finished]
    return masked(usable[n] for n in np.random.default_rng(0).permutation(len(usable))[:MOST_CONVERSATIONS])


def _turns_without(step: int, scores: Sequence[Score]) -> dict[int, int]:
    """The first turn in the step's place, by conversation. Steps are numbered in their usual order."""
    return {
        row: next((turn for turn, taken in enumerate(score.steps) if (taken or 0) > step), len(score.steps))
        for row, score in enumerate(scores)
        if step not in score.steps
    }


def _is_echo(change: Difference, changes: Iterable[Difference]) -> bool:
    """Whether a vague change only repeats that a step appeared or vanished, as the other direction saw."""
    cause = "appeared" if change.move.difference > 0 else "vanished"
    return change.kind in _IN_GENERAL and change.step is None and any(c.kind == cause for c in changes)
