"""Put one workflow's forks and held-out dialogues before a reference."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from offscript.detector import Dialogue, Score
from offscript.drift.window_test import Strictness
from offscript.encoding.encoder import Encoder, Progress
from offscript.evaluation.examples import Fork, Task
from offscript.references.building import FEWEST_POSSIBLE, build
from offscript.references.embedding import embed
from offscript.references.reference import Reference
from offscript.similarity.sketch import Sketches
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.whole_masking import masked

SHARES = (0.1, 0.2, 0.3, 0.5, 1.0)
HEALTHY_WINDOWS, MIXED_WINDOWS = 40, 8
Split = tuple[list[Conversation], list[Conversation]]


@dataclass(frozen=True, slots=True)
class Rules:
    """Those of the service."""

    window: int
    strictness: Strictness
    conversation_false_alarm_rate: float


@dataclass(frozen=True, slots=True)
class Guarded:
    conversation: Conversation
    score: Score
    fork: Fork | None = None


@dataclass
class Trials:
    task: Task
    reference_size: int = 0
    # Whether each window drifted: the healthy ones, and by type of fork and its share.
    healthy: list[bool] = field(default_factory=list)
    mixed: dict[tuple[str, float], list[bool]] = field(default_factory=lambda: defaultdict(list))
    # DialFork's three tasks.
    set_distances: dict[tuple[str, int], float] = field(default_factory=dict)
    pair_distances: list[tuple[Fork, float]] = field(default_factory=list)
    guarded: list[Guarded] = field(default_factory=list)


def splits_of(task: Task, count: int, seed: int) -> list[Split]:
    """A reference and held-out dialogues: DialFork's own split, or else random halves."""
    if task.train:
        sides = [
            [c for c in task.correct if (c.conversation_id in task.train) == side] for side in (True, False)
        ]
        splits = [(sides[0], sides[1])]
    else:
        # A fork repeats its source's opening, so sources are the last to enter the reference.
        sources, half = {fork.label.source for fork in task.forks}, len(task.correct) // 2
        shuffles = (Random(f"{seed} {n}").sample(task.correct, len(task.correct)) for n in range(count))
        orders = [sorted(order, key=lambda c: c.conversation_id in sources) for order in shuffles]
        splits = [(order[:half], order[half:]) for order in orders]
    if len(splits[0][0]) < FEWEST_POSSIBLE or not splits[0][1]:
        raise OffscriptError(
            f"{task.name} has {len(task.correct)} correct dialogues: too few to learn from half of them."
        )
    return splits


def run_trials(
    task: Task, splits: Sequence[Split], rules: Rules, encoder: Encoder, progress: Progress | None
) -> Trials:
    """The models see turns alone: never an id or a label."""
    everything = [*task.correct, *(fork.conversation for fork in task.forks)]
    embedded = dict(zip(everything, embed(masked(everything), encoder, progress), strict=True))
    trials, rng = Trials(task, reference_size=len(splits[0][0])), Random(0)

    def learned(dialogues: Sequence[Conversation]) -> Reference:
        return build(dialogues, encoder, "evaluation", fewest=FEWEST_POSSIBLE)

    for train, held_out in splits:
        reference, known = learned(train), {c.conversation_id for c in train}
        cases = [
            *((c, None) for c in held_out),
            *((f.conversation, f) for f in task.forks if f.label.source not in known),
        ]
        guarded = [
            Guarded(c, reference.detector.score(embedded[c], rules.conversation_false_alarm_rate), fork)
            for c, fork in cases
        ]
        trials.guarded += guarded
        _draw_windows(trials, reference, guarded, rules, rng)
    _compare_sets(trials, learned(task.correct), embedded, rules)
    sources = {c.conversation_id: Sketches.of(embedded[c]) for c in task.correct}
    trials.pair_distances = [
        (fork, float(Sketches.of(embedded[fork.conversation]).distances(sources[fork.label.source])[0]))
        for fork in task.forks
        if fork.label.source in sources
    ]
    return trials


def _draw_windows(
    trials: Trials, reference: Reference, guarded: Sequence[Guarded], rules: Rules, rng: Random
) -> None:
    pools: dict[str | None, list[Score]] = defaultdict(list)
    for one in guarded:
        pools[one.fork.label.type if one.fork else None].append(one.score)

    def drifts(forks: list[Score], share: float) -> bool:
        count = round(share * rules.window)
        window = rng.choices(pools[None], k=rules.window - count) + rng.choices(forks, k=count)
        return reference.window_test.compare(window, rules.strictness).drifted

    trials.healthy += [drifts([], 0) for _ in range(HEALTHY_WINDOWS)]
    for kind, forks in pools.items():
        for share in SHARES if kind else ():
            trials.mixed[str(kind), share] += [drifts(forks, share) for _ in range(MIXED_WINDOWS)]


def _compare_sets(
    trials: Trials, reference: Reference, embedded: dict[Conversation, Dialogue], rules: Rules
) -> None:
    """Task 1 compares each set of forks with all of the correct dialogues."""
    sets = defaultdict(list)
    for fork in trials.task.forks:
        score = reference.detector.score(embedded[fork.conversation], rules.conversation_false_alarm_rate)
        sets[fork.label.type, fork.label.position].append(score)
    trials.set_distances = {
        key: reference.window_test.compare(sets[key], rules.strictness).flowkl for key in sorted(sets)
    }
