"""Pair tool calls with their results, which logs record separately."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import msgspec

from offscript_consumers import limits
from offscript_consumers.conversation import Turn

# How many calls a result looks at in each direction, which keeps the cost linear.
REACH = 128


@dataclass(frozen=True, slots=True)
class Call(Turn):
    """A tool call with the fields that only pairing needs."""

    call_id: str | None = None
    # The id may name a row or an item, so it can prove a match and cannot rule a match out.
    loose_id: bool = False
    # The user made the call. It is kept during pairing, so that its result goes to no other call.
    by_user: bool = False

    def changed(self, arguments: Any, result: str | None, error: bool) -> "Call":
        return Call(self.role, self.text, arguments, result, error, self.call_id, self.loose_id, self.by_user)

    def as_json(self) -> dict[str, Any]:
        pairing = {"call_id": self.call_id, "loose_id": self.loose_id, "by_user": self.by_user}
        return Turn.as_json(self) | {name: value for name, value in pairing.items() if value}


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str | None = None
    error: bool = False
    call_id: str | None = None
    loose_id: bool = False
    name: str | None = None
    arguments: Any = None
    # A "trace" may repeat the result in a history. A "slot" is one value that a Rasa action set.
    kind: Literal["answer", "trace", "slot"] = "answer"


# A result with the number of turns that came before it.
Placed = tuple[int, Result]


def id_of(turn: Turn) -> str | None:
    return turn.call_id if isinstance(turn, Call) else None


def sure_id_of(turn: Turn) -> str | None:
    return turn.call_id if isinstance(turn, Call) and not turn.loose_id else None


def is_by_user(turn: Turn) -> bool:
    return isinstance(turn, Call) and turn.by_user


def as_plain_turns(turns: Iterable[Turn]) -> tuple[Turn, ...]:
    """Without empty replies, the user's calls, and the fields that only pairing needs."""
    own = [turn for turn in turns if turn.text and not (type(turn) is Call and turn.by_user)]
    return tuple(Turn(t.role, t.text, t.arguments, t.result, t.error) if type(t) is Call else t for t in own)


def with_details(call: Turn, result: str | None, error: bool, arguments: Any) -> Turn:
    """Fills in the details that the call lacks."""
    if is_by_user(call):
        return call
    arguments = arguments if call.arguments is None else call.arguments
    result = call.result if call.result or result is None else result
    return call.changed(arguments, result, call.error or error)


def find_copy(turns: Sequence[Turn], copy: Turn, places: Sequence[int]) -> int | None:
    """The call that `copy` repeats: by id, or by arguments, since a tracer may spell an id in two ways."""
    same_id = (p for p in places if id_of(turns[p]) == id_of(copy) is not None)
    alike = (p for p in places if copy.arguments is None or turns[p].arguments in (None, copy.arguments))
    return next((place for place in chain(same_id, alike) if turns[place].text == copy.text), None)


def paired(turns: Sequence[Turn], results: list[Placed], in_order: bool) -> tuple[list[Turn], list[Placed]]:
    """The turns with their results, and the results that found no call.

    Unless they are known to be `in_order`, a result that names its call may also come before it.
    """
    pairing = _Pairing(turns, in_order)
    # Ids go first, so that a guess never takes a call that another result names.
    unnamed = [placed for placed in results if not pairing.by_id(*placed)]
    left = [placed for placed in unnamed if not pairing.by_order(*placed)]
    return pairing.turns, left


class _Pairing:
    def __init__(self, turns: Sequence[Turn], in_order: bool) -> None:
        self.turns, self._in_order = list(turns), in_order
        self._calls = [place for place, turn in enumerate(turns) if turn.role == "tool_call"]
        self._with_id: dict[str | None, list[int]] = {}
        # Where each call's unbroken run of calls starts.
        self._runs: dict[int, int] = {}
        for place in self._calls:
            self._with_id.setdefault(id_of(turns[place]), []).append(place)
            self._runs[place] = self._runs.get(place - 1, place)
        self._taken: set[tuple[int, str]] = set()

    def by_id(self, at: int, result: Result) -> bool:
        if result.call_id is None:
            return False
        # Some models number the calls of each reply from one, so an id can repeat.
        before, after = self._around(self._with_id.get(result.call_id, []), at)
        if not before:
            return self._assign(after[:1], result)
        latest = [place for place in before if self._runs[place] == self._runs[before[-1]]]
        latest = [place for place in latest if self.turns[place].text == result.name] or latest
        return self._assign(
            [place for place in latest if self._is_open(place, result)] or latest[-1:], result
        )

    def by_order(self, at: int, result: Result) -> bool:
        before, after = self._around(self._calls, at)
        if result.kind == "slot":
            # A user's turn fills slots too, and those are no action's result.
            latest = [place for place in before[-1:] if at - place <= REACH]
            return self._assign(
                [p for p in latest if all(t.role != "user" for t in self.turns[p:at])], result
            )
        if result.name is None:
            before, after = [p for p in before if self._runs[p] == self._runs[before[-1]]], []
        # The latest run of parallel calls comes first, and a run keeps its order.
        before.sort(key=lambda place: -self._runs[place])
        named = (place for place in before + after if result.name in (None, self.turns[place].text))
        fitting = [place for place in named if self._is_open(place, result)]
        if result.call_id is not None and not result.loose_id:
            fitting = [place for place in fitting if sure_id_of(self.turns[place]) is None]
        if result.arguments is not None:
            # Defaults may be added to a tool's arguments, so the latest calls match even if theirs differ.
            alike = [place for place in fitting if self.turns[place].arguments == result.arguments]
            fitting = alike or [p for p in fitting if before and self._runs[p] == self._runs[before[0]]]
        return self._assign(fitting, result)

    def _around(self, places: list[int], at: int) -> tuple[list[int], list[int]]:
        split = bisect_left(places, at)
        return places[max(0, split - REACH) : split], [] if self._in_order else places[split : split + REACH]

    def _is_open(self, place: int, result: Result) -> bool:
        is_free = result.kind == "trace" or not self.turns[place].result
        return is_free and (place, result.kind) not in self._taken

    def _assign(self, places: list[int], result: Result) -> bool:
        """Assigns the result to the first of these calls. False if there is no call."""
        for place in places[:1]:
            call, text = self.turns[place], result.text or ""
            if result.kind != "slot" or (place, "slot") not in self._taken:
                self.turns[place] = with_details(call, result.text, result.error, result.arguments)
            elif (slots := call.result or "").endswith("}") and len(slots + text) <= limits.RESULT_CHARACTERS:
                # The slots that one action sets form one JSON object.
                self.turns[place] = replace(call, result=f"{slots[:-1]},{text[1:]}")
            self._taken.add((place, result.kind))
        return bool(places)
