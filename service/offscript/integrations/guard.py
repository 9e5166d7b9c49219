"""Whether a proposed call may run, and the decorator that asks this for plain functions."""

import inspect
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from threading import RLock
from typing import Any, Self, TypeVar, cast

import msgspec

from offscript.detector import Violation
from offscript.rules.declared import Outcome, Rules
from offscript.rules.parsing import load_rules
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.errors import OffscriptError, Unreadable
from offscript_consumers.formats.details import Item, fitted, gathered, read_arguments, read_result
from offscript_consumers.formats.fields import Json, first
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.messages import message_items, message_of
from offscript_consumers.formats.values import ID_LABELS, read_metadata
from offscript_consumers.limits import RESULT_CHARACTERS, cached_by_size
from offscript_consumers.pairing import id_of

log = logging.getLogger("offscript.integrations")
Function = TypeVar("Function", bound=Callable[..., Any])
# It marks a blocked call in any later history, and the service reads it as a failure.
BLOCKED = "Error: this call was blocked, and did not run."
_MAPPING = LogMapping()
_ENCODER = msgspec.json.Encoder(
    enc_hook=lambda value: getattr(value, "model_dump", value.__repr__)(), decimal_format="number"
)


class Guard:
    """Holds no history, so one guard serves every conversation and thread."""

    def __init__(
        self,
        rules: Rules | str | os.PathLike[str],
        *,
        report_only: bool = False,
        on_violation: Callable[[Violation], object] = lambda _: None,
    ) -> None:
        self.rules = rules if isinstance(rules, Rules) else load_rules(rules)
        self._report_only, self._on_violation = report_only, on_violation
        self._sessions = ContextVar[tuple[Session, ...]]("sessions", default=())

    def refusal(self, messages: Iterable[Any], call: Json, metadata: Json) -> str | None:
        """What the model gets in place of the result, or None. `call` has `id`, `name` and `args`."""
        turns = _turns_in(messages)
        proposed = Turn("tool_call", call["name"], read_arguments(call["args"]) or {})
        place = max((n for n, t in enumerate(turns) if id_of(t) == call["id"] and _is_open(t)), default=None)
        start = place = len(turns) if place is None else place
        while start and turns[start - 1].role == "tool_call":
            start -= 1
        earlier = [turn for turn in turns[:start] if not _is_open(turn)]
        # The calls of a batch are judged in order, so each comes to the same answer about those before it.
        for turn in turns[start:place]:
            is_judged = _is_open(turn) and not self._report_only
            if not (is_judged and self._judge([*earlier, turn], metadata).violations):
                earlier.append(turn)
        return self._refusal([*earlier, proposed], metadata)

    def _judge(self, turns: Sequence[Turn], metadata: Json) -> Outcome:
        name, known = str(first(metadata, *ID_LABELS) or ""), read_metadata(metadata)
        return self.rules.at_last_call(Conversation(name, tuple(turns), finished=False, metadata=known))

    def _refusal(self, turns: Sequence[Turn], metadata: Json) -> str | None:
        outcome = self._judge(turns, metadata)
        for one in outcome.not_judged:
            log.warning(
                "The rule %s was not judged in %r: %s", one.rule, one.conversation_id, one.description
            )
        for one in outcome.violations:
            log.warning("A call breaks the rule %s in %r: %s", one.rule, one.conversation_id, one.description)
            self._on_violation(one)
        reasons = " ".join(f"Rule {one.rule}: {one.description}." for one in outcome.violations)
        return f"{BLOCKED} {reasons}" if reasons and not self._report_only else None

    def session(self, messages: Iterable[Any] = (), *, metadata: Json | None = None) -> "Session":
        """One conversation, in which decorated functions run under `with`."""
        return Session(self, metadata or {}).add(*messages)

    def tool(self, function: Function) -> Function:
        """A blocked call returns the reason, as text for the model. An exception counts as a failed call."""
        signature = inspect.signature(function)
        rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD), "")

        def attempt(args: Any, kwargs: Any) -> Any:
            if not (sessions := self._sessions.get()):
                raise OffscriptError(
                    f"Call {function.__name__} under `with guard.session():`, in its thread."
                )
            given = signature.bind(*args, **kwargs).arguments
            given = {name: v for name, v in given.items() if name not in ("self", rest)} | given.get(rest, {})
            call = Turn("tool_call", function.__name__, read_arguments(_as_json(given)))
            return sessions[-1]._attempt(call)

        def plain(*args: Any, **kwargs: Any) -> Any:
            with attempt(args, kwargs) as (refusal, returned):
                return refusal or returned(function(*args, **kwargs))

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with attempt(args, kwargs) as (refusal, returned):
                return refusal or returned(await function(*args, **kwargs))

        return cast(Function, wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain))


@dataclass(eq=False)
class Session:
    """May be entered again, and from several threads or tasks at once."""

    _guard: Guard
    _metadata: Json
    _turns: list[Turn] = field(default_factory=list, repr=False)
    _lock: RLock = field(default_factory=RLock)

    def add(self, *messages: Any) -> Self:
        """A call without its result is left out, since the decorator records it when it runs."""
        with self._lock:
            self._turns += [turn for turn in _turns_in(messages) if not _is_open(turn)]
        return self

    def __enter__(self) -> Self:
        self._guard._sessions.set((*self._guard._sessions.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        self._guard._sessions.set(self._guard._sessions.get()[:-1])

    @contextmanager
    def _attempt(self, call: Turn) -> Iterator[tuple[str | None, Callable[[Any], Any]]]:
        def returned(value: Any) -> Any:
            result = read_result(value if isinstance(value, str) else _as_json(value))
            self._turns[place] = replace(call, result=result)
            return value

        # Judged and recorded in one step, or two parallel calls could both pass an `at_most`.
        with self._lock:
            refusal, place = self._guard._refusal([*self._turns, call], self._metadata), len(self._turns)
            self._turns += [] if refusal else [call]
        try:
            yield refusal, returned
        except BaseException:
            self._turns[place] = replace(call, error=True)
            raise


def _turns_in(messages: Iterable[Any]) -> list[Turn]:
    turns, _ = gathered(item for message in messages for item in _read(_as_json(message)))
    return [turn for turn in turns if not (turn.result or "").startswith(BLOCKED)]


# Each check is given the earlier messages again.
@cached_by_size
def _read(message: str) -> Sequence[Item]:
    if not isinstance(fields := json.loads(message), dict):
        raise OffscriptError("Give each message as a dict with `role` and `content`, or as an SDK's object.")
    try:
        return message_items(message_of(fields), _MAPPING)
    except Unreadable as error:
        log.warning("The guard leaves out a message: %s.", error)
        return ()


def _is_open(turn: Turn) -> bool:
    return turn.role == "tool_call" and turn.result is None and not turn.error


def _as_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        return json.dumps(fitted(value, RESULT_CHARACTERS))
