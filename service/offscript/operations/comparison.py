"""Compare two versions of an agent, with no reference: each is the other's."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from offscript.detector import MINOR, NEW, Finding, Pattern, Sample, Steps, numbered
from offscript.encoding.encoder import Encoder
from offscript.monitor.comparison import Lapse, View, lapses
from offscript.monitor.verdict import FEWEST_CONVERSATIONS
from offscript.monitor.window_test import Strictness
from offscript.references.building import FEWEST_DIALOGUES, learn
from offscript_consumers.conversation import Conversation
from offscript_consumers.whole_masking import masked

# With fewer on either side, finding no difference says too little.
ENOUGH_CONVERSATIONS = 30
# With fewer, a step that is lost in three conversations of ten often goes unseen.
AMPLE_CONVERSATIONS = 60
# More would add to the wait, and find only moves too small to count.
MOST_CONVERSATIONS = 1_000
MOST_CHANGES, MOST_EXAMPLES = 12, 3
_OF_STEPS = ("vanished", "appeared")
_IN_GENERAL = {
    "off_procedure": "conversations stray from the {} version's procedure, at no step in particular",
    "new_step": "the agent says things that the {} version does not",
}


class Version(NamedTuple):
    name: str
    conversations: Sequence[Conversation]


def compare_versions(old: Version, new: Version, encoder: Encoder) -> dict[str, Any]:
    """The result as JSON. The same input gives the same result."""
    given = {"old": old, "new": new}
    usable = {side: _usable(version.conversations) for side, version in given.items()}
    taken = {side: _sampled(own) for side, own in usable.items()}
    views = {
        side: _view(taken[side], taken[other], encoder, is_old=side == "old")
        for side, other in (("old", "new"), ("new", "old"))
        if len(taken[side]) >= FEWEST_DIALOGUES and len(taken[other]) >= FEWEST_CONVERSATIONS
    }
    found = [_change(lapse, side, view, taken) for side, view in views.items() for lapse in lapses(view)]
    changes = [change for change in found if not _is_echo(change, found)]
    # A lost step takes rules and order with it, and is their cause. What is specific says more.
    changes.sort(key=lambda c: (c["step"] is None, c["kind"] not in _OF_STEPS, -abs(c["difference"])))
    needed = {side: 0 if changes else max(0, ENOUGH_CONVERSATIONS - len(own)) for side, own in taken.items()}
    verdict = next((view.verdict for view in views.values()), None)
    is_reworded = any(view.verdict.wording_changed for view in views.values())
    status = "too_little_data" if any(needed.values()) else "reworded" if is_reworded else "same"
    result = {
        "status": "different" if changes else status,
        "different": bool(changes),
        "wording_changed": is_reworded,
        "traffic_changed": verdict is not None and verdict.traffic_changed,
        "changes": changes[:MOST_CHANGES],
    }
    for side, version in given.items():
        result[side] = {
            "name": version.name,
            "conversations": len(taken[side]),
            "left_out": len(version.conversations) - len(usable[side]),
            "more_needed": needed[side],
        }
    return result | {"summary": _summary(result)}


def _view(
    own: Sequence[Conversation], other: Sequence[Conversation], encoder: Encoder, *, is_old: bool
) -> View:
    reference = learn("compared", encoder, own)
    detector, scores = reference.detector, reference.score(other)
    aside = reference.score([own[position] for position in detector.set_aside.tolist()])
    return View(
        steps=detector.steps,
        telling=detector.telling_steps,
        own=[detector.baseline, *([Sample.of(aside)] if aside else [])],
        families=np.append(detector.families, detector.families.max() + 1 + np.arange(len(aside))),
        other=scores,
        verdict=reference.window_test.compare(scores, Strictness()),
        own_conversations=[own[position] for position in np.append(detector.kept, detector.set_aside)],
        other_conversations=other,
        is_old=is_old,
    )


def _usable(conversations: Sequence[Conversation]) -> list[Conversation]:
    """One that was cut short lacks steps through no fault of the agent."""
    return [c for c in conversations if c.finished and any(turn.role != "user" for turn in c.turns)]


def _sampled(conversations: Sequence[Conversation]) -> list[Conversation]:
    order = np.random.default_rng(0).permutation(len(conversations))
    return masked(conversations[position] for position in order[:MOST_CONVERSATIONS].tolist())


def _change(lapse: Lapse, standard: str, view: View, taken: dict[str, list[Conversation]]) -> dict[str, Any]:
    """A step's shares are of the conversations that have it, and any other's of those that show the fault."""
    found, side = lapse.finding, "new" if standard == "old" else "old"
    shares, (low, high) = {standard: lapse.own_share, side: lapse.other_share}, lapse.interval
    kind, words = _in_words(found, view.steps, standard)
    if kind in _OF_STEPS:
        shares = {name: 1 - share for name, share in shares.items()}
    difference = shares["new"] - shares["old"]
    return {
        "kind": kind,
        "description": words,
        "step": None if found is None or found.step in (NEW, MINOR) else view.steps.name(found.step),
        "old_share": shares["old"],
        "new_share": shares["new"],
        "difference": difference,
        "interval": [low, high] if difference > 0 else [-high, -low],
        "examples": list(islice(_examples(lapse, side, taken[side]), MOST_EXAMPLES)),
    }


def _is_echo(change: dict[str, Any], changes: Sequence[dict[str, Any]]) -> bool:
    """A step that one version lacks is also, by its standard, something strange that the other does."""
    cause = "appeared" if change["difference"] > 0 else "vanished"
    is_vague = change["kind"] in _IN_GENERAL and change["step"] is None
    return is_vague and any(other["kind"] == cause for other in changes)


def _in_words(found: Finding | None, steps: Steps, standard: str) -> tuple[str, str]:
    is_rise = standard == "old"
    if found is not None and found.kind == "missing":
        step = numbered(steps.names, steps.is_tool)[found.step]
        return ("vanished", f"{step} is missing") if is_rise else ("appeared", f"{step} appears more often")
    if found is None or (found.kind == "new_step" and found.step in (NEW, MINOR)):
        kind = "off_procedure" if found is None else "new_step"
        return kind, _IN_GENERAL[kind].format(standard)
    words = str(Pattern.of(found, numbered(steps.names, steps.is_tool)))
    return found.kind, words if is_rise else f"less often: {words}"


def _examples(lapse: Lapse, side: str, conversations: Sequence[Conversation]) -> Iterator[dict[str, Any]]:
    """`said` is None where the conversation ends."""
    for row, turn in lapse.turns.items():
        turns = conversations[row].turns
        yield {
            "version": side,
            "conversation_id": conversations[row].conversation_id,
            "turn": turn,
            "said": turns[turn].text if turn < len(turns) else None,
        }


def _summary(result: dict[str, Any]) -> str:
    if result["status"] == "too_little_data":
        lacking = [own for own in (result["old"], result["new"]) if own["more_needed"]]
        more = " and ".join("{more_needed} more of {name}".format_map(own) for own in lacking)
        return f"Too little data: it takes {ENOUGH_CONVERSATIONS} conversations of each version, so {more}."
    words = {
        "different": "The procedure differs." + " So does the wording." * result["wording_changed"],
        "reworded": "The same procedure, in other words.",
        "same": "The same procedure.",
    }
    traffic = " Users open with other requests." if result["traffic_changed"] else ""
    is_few = min(result[side]["conversations"] for side in ("old", "new")) < AMPLE_CONVERSATIONS
    caveat = f" With under {AMPLE_CONVERSATIONS} conversations of a version, only a large change would show."
    return f"{words[result['status']]}{traffic}{caveat if is_few and not result['different'] else ''}"
