"""Put one workflow's forks and held-out dialogues before a reference."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from offscript.detector import Score
from offscript.encoding.encoder import Encoder, Progress
from offscript.evaluation.examples import Fork, Task
from offscript.monitor.window_test import Strictness
from offscript.references.building import FEWEST_POSSIBLE, build
from offscript.references.embedding import embed
from offscript.similarity.sketch import Sketches
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.whole_masking import masked

SHARES = (0.1, 0.2, 0.3, 0.5, 1.0)
HEALTHY_WINDOWS, MIXED_WINDOWS = 40, 8
# The kind of a dialogue that is no fork. A fork's kind is its type.
CORRECT = "Correct"
Split = tuple[list[Conversation], list[Conversation]]


@dataclass(frozen=True, slots=True)
class Guarded:
    conversation_id: str
    turns: int
    score: Score
    # The first turn that departs. For a correct dialogue that is just past its end.
    fork_turn: int


@dataclass
class Trials:
    task: Task
    reference_size: int
    # Whether each window drifted, by the kind of dialogue that was mixed in, and its share.
    drifted: dict[tuple[str, float], list[bool]] = field(default_factory=lambda: defaultdict(list))
    # DialFork's three tasks. Sets go by type and position, and guarded dialogues by kind.
    set_distances: dict[tuple[str, int], float] = field(default_factory=dict)
    pair_distances: list[tuple[Fork, float]] = field(default_factory=list)
    guarded: dict[str, list[Guarded]] = field(default_factory=lambda: defaultdict(list))


def splits_of(task: Task, count: int, seed: int) -> list[Split]:
    """A reference and held-out dialogues: DialFork's split, or else random halves."""
    if task.train:
        train = [c for c in task.correct if c.conversation_id in task.train]
        splits = [(train, [c for c in task.correct if c.conversation_id not in task.train])]
    else:
        # A fork repeats its source's opening, so sources are the last to enter the reference.
        sources, half = {fork.label.source for fork in task.forks}, len(task.correct) // 2
        shuffles = (Random(f"{seed} {n}").sample(task.correct, len(task.correct)) for n in range(count))
        orders = [sorted(order, key=lambda c: c.conversation_id in sources) for order in shuffles]
        splits = [(order[:half], order[half:]) for order in orders]
    if len(splits[0][0]) < FEWEST_POSSIBLE or not splits[0][1]:
        size = len(task.correct)
        raise OffscriptError(f"{task.name} has {size} correct dialogues: too few to learn from half of them.")
    return splits


def run_trials(
    task: Task,
    splits: Sequence[Split],
    encoder: Encoder,
    progress: Progress,
    window: int,
    strictness: Strictness,
    false_alarm_rate: float,
) -> Trials:
    """The last three arguments are the service's settings. The models never see an id or a label."""
    everything = [*task.correct, *(fork.conversation for fork in task.forks)]
    embedded = dict(zip(everything, embed(masked(everything), encoder, progress), strict=True))
    trials, rng = Trials(task, reference_size=len(splits[0][0])), Random(0)
    for train, held_out in splits:
        reference = build(train, encoder, "evaluation", None, FEWEST_POSSIBLE)
        known, pools = {c.conversation_id for c in train}, defaultdict(list)
        unseen = [fork for fork in task.forks if fork.label.source not in known]
        cases = [(c, CORRECT, len(c.turns)) for c in held_out]
        cases += [(fork.conversation, fork.label.type, fork.label.turn) for fork in unseen]
        for case, kind, fork_turn in cases:
            pools[kind].append(score := reference.detector.score(embedded[case], false_alarm_rate))
            trials.guarded[kind].append(Guarded(case.conversation_id, len(case.turns), score, fork_turn))
        for kind, pool in pools.items():
            for share in [0.0] * HEALTHY_WINDOWS if kind == CORRECT else sorted(SHARES * MIXED_WINDOWS):
                forks = round(share * window)
                scores = rng.choices(pools[CORRECT], k=window - forks) + rng.choices(pool, k=forks)
                trials.drifted[kind, share].append(reference.window_test.compare(scores, strictness).drifted)

    # Task 1 compares each set of forks with all correct dialogues, and Task 2 each fork with its source.
    reference, sets = build(task.correct, encoder, "evaluation", None, FEWEST_POSSIBLE), defaultdict(list)
    sources = {c.conversation_id: Sketches.of(embedded[c]) for c in task.correct}
    for fork in task.forks:
        dialogue, label = embedded[fork.conversation], fork.label
        sets[label.type, label.position].append(reference.detector.score(dialogue, false_alarm_rate))
        if (source := sources.get(label.source)) is not None:
            trials.pair_distances.append((fork, float(Sketches.of(dialogue).distances(source)[0])))
    for key in sorted(sets):
        trials.set_distances[key] = reference.window_test.compare(sets[key], strictness).flowkl
    return trials
