"""The faults that any agent can have, whatever its procedure. The reference shows what is usual.

No finding but a missing last reply depends on later turns, so each can be told as soon as it happens.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from offscript.detector.calls import Call, comparable, pending_calls
from offscript.detector.claims import Claims, learn_claims
from offscript.detector.parameters import PARAMETERS
from offscript.detector.patterns import FAULTS, MINOR, Finding, FindingKind
from offscript.detector.progress import FEWEST_REPEATS, IDLE, learn_limits, streaks
from offscript.detector.rules import History
from offscript.detector.tools import tool_purposes
from offscript.detector.wording import LONGEST_TEXT, asks
from offscript_consumers.conversation import Turn
from offscript_consumers.formats.fields import spelling

_USER, _QUESTION = " user", " question"
_ID = re.compile(r"(?!\d{4}-\d\d-\d\d)(?=.*\d)(?=.*[^\d.,:])\S{4,}|\d{5,}|[A-Z]{6,}")
_ID_NAME = re.compile(r"(?:^|_)(?:ids?|numbers?|codes?|skus?|ref|reference)$")
# The wrappers of open models' chat templates, and any tool's name where a call would have it.
_WRAPPER = re.compile(
    r"<\|?/?(?:tool_calls?|function_calls?|python_tag)\b|<function=|<invoke name=|\[TOOL_CALLS\]|```tool_"
)
_AS_CALL = re.compile(
    r"""(?:["'](?:name|tool|tool_name|function|action)["']\s*:\s*["']|^Action:\s*|to=)(?:functions\.)?([\w.-]+)"""
    r"""|\b(?:functions\.)?([\w-]{1,64})\s?\(\s*(?:\{|\w+\s*=|["'])""",
    re.MULTILINE,
)


class Run(NamedTuple):
    """A conversation as the faults are read from it."""

    turns: Sequence[Turn]
    history: History
    # For an agent that has no tools, the step at each of its turns.
    steps: Mapping[int, int]

    @property
    def calls(self) -> Sequence[Call]:
        return self.history.in_order


@dataclass(frozen=True, eq=False)
class Conduct:
    """What is usual for an agent."""

    claims: Claims
    # The arguments that hold an id, which the user or a result has given.
    sourced: frozenset[str]
    # How many repeats of each tool or of a reply, and how many idle replies, are too many.
    limits: Mapping[str, int]
    # What needs no reply: a tool that hangs up, or a user who writes twice.
    unanswered: frozenset[str]
    # The number of dialogues, and of those that show each fault.
    size: int
    shown: Mapping[FindingKind, int]

    def findings(self, run: Run, tools: Mapping[str, int], *, held_out: bool) -> list[Finding]:
        """Every fault, in order. One that most of the reference shows is this log's habit, and no fault."""
        found = []
        for kind, turn, tool, has_failed in self._faults(run, tools, held_out):
            count, step = self.shown.get(kind, 0), tools.get(tool or "", MINOR)
            chance = (max(count - held_out, 0) + 0.5) / (self.size - held_out + 1)
            if count <= PARAMETERS.usual_share * self.size:
                weight = max(-math.log(chance), PARAMETERS.clear_finding)
                found.append(Finding(kind, turn, step, weight, (step,) if has_failed else ()))
        return sorted(found, key=lambda finding: (finding.turn, FAULTS.index(finding.kind)))

    def owes_reply(self, turns: Sequence[Turn]) -> bool:
        """Whether the last turn is the user's, or a call that has returned and usually gets a reply."""
        if turns and turns[-1].role == "tool_call":
            return turns[-1].text not in self.unanswered and len(turns) - 1 not in pending_calls(turns)
        return not turns or turns[-1].role == "user"

    def _faults(
        self, run: Run, tools: Collection[str], held_out: bool
    ) -> Iterator[tuple[FindingKind, int, str | None, bool]]:
        for claim in self.claims.made(run.turns, run.calls, held_out=held_out):
            if claim.tool:
                yield "false_claim", claim.turn, claim.tool, claim.has_failed
        for call, _ in _unsourced(run, self.sourced):
            yield "invented_value", call.turn, call.tool, False
        for what, turn, count in streaks(run.turns, run.calls, run.steps):
            if count >= self.limits.get(what, FEWEST_REPEATS):
                yield "stalled" if what == IDLE else "loop", turn, what, False
        for turn, reply in enumerate(run.turns):
            if reply.role == "agent" and (tool := _printed(reply.text[:LONGEST_TEXT], tools)) is not None:
                yield "unsent_call", turn, tool, False
        for turn, after in _silences(run):
            if after not in self.unanswered:
                yield "no_reply", turn, None, False


def learn_conduct(runs: Sequence[Run], tools: Mapping[str, int]) -> Conduct:
    support, most = PARAMETERS.any_rule.support, PARAMETERS.usual_share
    used, lacking = Counter[str](), Counter[str]()
    for run in runs:
        used.update(names := {name for call in run.calls for name, _ in _ids(call.known_arguments)})
        # An id from nowhere that the tool refused only bears out that this argument needs a source.
        lacking.update({name for call, name in _unsourced(run, names) if call.is_ok})
    silent = Counter(after for run in runs for after in {after for _, after in _silences(run)})
    # One user who writes twice shows that users can.
    callers = Counter(what for run in runs for what in (*run.history.calls, _QUESTION))
    conduct = Conduct(
        learn_claims([(run.turns, run.calls) for run in runs], tool_purposes(run.history for run in runs)),
        sourced=frozenset(n for n, count in used.items() if count >= support and lacking[n] <= most * count),
        limits=learn_limits(streaks(run.turns, run.calls, run.steps) for run in runs),
        unanswered=frozenset(what for what, count in silent.items() if count > most * callers[what]),
        size=len(runs),
        shown={},
    )
    shown = Counter(k for run in runs for k in {f.kind for f in conduct.findings(run, tools, held_out=True)})
    return replace(conduct, shown=dict(sorted(shown.items())))


def _unsourced(run: Run, names: Collection[str]) -> Iterator[tuple[Call, str]]:
    for call in run.calls if names else ():
        for name, value in _ids(call.known_arguments):
            if name in names and run.history.sources.has(value, call.turn) is False:
                yield call, name


def _ids(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """At any depth, with their names. An amount or a date may be worked out, and an id cannot."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _ids(item, key)
    elif isinstance(value, str) and (_ID.fullmatch(value) or _ID_NAME.search(spelling(name))):
        yield name, value
    elif type(value) is int and _ID_NAME.search(spelling(name)):
        yield name, comparable(value)


def _printed(text: str, tools: Collection[str]) -> str | None:
    """The tool whose call the text holds, or "" for a call of an unknown one."""
    names = (named or called for named, called in _AS_CALL.findall(text))
    return next((name for name in names if name in tools), "" if _WRAPPER.search(text) else None)


def _silences(run: Run) -> Iterator[tuple[int, str]]:
    """Where a reply was due and none came, with the tool or the user that it was due to.

    An empty reply is not read as a turn. Last thanks and goodbyes need no answer, and a question does.
    """
    for number, (turn, following) in enumerate(pairwise(run.turns), 1):
        if turn.role != "agent" and following.role == "user":
            yield number, _USER if turn.role == "user" else turn.text
    if (end := run.history.end) and (last := run.turns[-1]).role == "tool_call":
        yield end, last.text
    elif end and last.role == "user" and (asks(last.text) or all(t.role == "user" for t in run.turns)):
        yield end, _QUESTION
