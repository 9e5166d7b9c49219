"""Draft a rules file from dialogues. Each draft is counted by the engine that will later check it."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import permutations

from offscript.detector import PARAMETERS, AnyOf, Habit, History, Rule, Says, learn_procedure, sentences
from offscript.encoding.encoder import Encoder
from offscript.rules.histories import HistoryReader
from offscript.rules.parsing import LONGEST_NAME, LONGEST_STEP, MOST_RULES
from offscript_consumers.conversation import Conversation

# A draft is kept by this share of the dialogues that it applies to, and there are this many of them.
LEAST_KEPT, LEAST_SUPPORT = 1 - PARAMETERS.any_rule.exceptions, PARAMETERS.any_rule.support
# A tool that comes in nearly every dialogue follows much else by chance.
MOST_SHARE_OF_FOLLOWER = 0.95
# Two tools are ways to one end only if few dialogues call both.
MOST_SHARE_OF_BOTH = 0.1
_HEADER = """\
# Drafted from {count:,} conversations, the best kept first. Keep the rules that matter, and delete the rest.
# Where these conversations break a rule, `tolerate` lets them pass: lower it if they were wrong.
"""


def suggest(log: Sequence[Conversation], utterances: Sequence[str], encoder: Encoder) -> str:
    """`utterances` are typical of the spoken steps."""
    spoken = list(dict.fromkeys(map(_gist, utterances)))
    histories = HistoryReader([Rule(tuple(spoken), confirmed=True)], lambda: encoder).read(log)
    callers = Counter(tool for history in histories for tool in history.calls if len(tool) <= LONGEST_STEP)
    tools = [tool for tool, count in callers.most_common(PARAMETERS.most_steps) if count >= LEAST_SUPPORT]
    counted = (_counted(rule, histories) for rule in _drafts(histories, tools, spoken))
    kept = [_with_arguments(habit, histories) for habit in counted if _is_kept(habit)]
    # Of two that are kept alike, an order or an agreement matters more than a count.
    kept.sort(key=lambda habit: (-habit.weight(), not (habit.rule.after or habit.rule.confirmed)))
    names, written = Counter[str](), []
    for habit in kept[:MOST_RULES]:
        names[name := _name(habit.rule)] += 1
        written.append(_written(habit, name if names[name] == 1 else f"{name}-{names[name]}", len(log)))
    return _HEADER.format(count=len(log)) + ("rules:\n" + "\n".join(written) if written else "rules: []\n")


def _gist(utterance: str) -> Says:
    """Its question, or else its longest sentence."""
    parts = sentences(utterance)
    return Says(max(parts, key=lambda part: ("?" in part, len(part))).strip()[:LONGEST_STEP])


def _drafts(histories: Sequence[History], tools: Sequence[str], spoken: Sequence[Says]) -> Iterator[Rule]:
    for rule, *_ in learn_procedure(histories, tools, {}).habits:
        has = [
            [tool in history.calls for tool in rule.after] for history in histories if history.of(rule.step)
        ]
        if len(rule.after) == 1 or (rule.after and sum(map(all, has)) <= MOST_SHARE_OF_BOTH * len(has)):
            yield replace(rule, any_answer=())
    for tool in tools:
        yield from (Rule((tool,), confirmed=True), Rule((tool,), required=True), Rule((tool,), at_most=1))
    for first, second in permutations(tools, 2):
        if sum(second in history.calls for history in histories) < MOST_SHARE_OF_FOLLOWER * len(histories):
            yield Rule((first,), then=(second,))
    yield from (Rule((step,), required=True) for step in spoken)


def _counted(rule: Rule, histories: Sequence[History]) -> Habit:
    among = histories if rule.required else [history for history in histories if history.of(rule.step)]
    return Habit(rule, len(among), sum(history.first_breach(rule) is not None for history in among))


def _is_kept(habit: Habit) -> bool:
    return habit.support >= LEAST_SUPPORT and habit.support - habit.exceptions >= LEAST_KEPT * habit.support


def _with_arguments(habit: Habit, histories: Sequence[History]) -> Habit:
    """The stricter rule, if the two steps concern the same thing nearly as often."""
    rule = habit.rule
    calls = (
        [call for history in histories for call in history.of(rule.step)] if rule.after or rule.then else []
    )
    names = Counter(name for call in calls if isinstance(call.arguments, dict) for name in call.arguments)
    for name, count in names.most_common():
        if count == len(calls) and _is_kept(stricter := _counted(replace(rule, same=(name,)), histories)):
            return stricter
    return habit


def _name(rule: Rule) -> str:
    words = {
        f"after {' or '.join(rule.after)}": rule.after,
        f"then {' or '.join(rule.then)}": rule.then,
        "confirmed": rule.confirmed,
        "required": rule.required,
        "once": rule.at_most,
    }
    step = " ".join(rule.step[0].split()[-4:])
    return re.sub(r"\W+", "-", f"{step} {next(w for w, holds in words.items() if holds)}".lower())[
        : LONGEST_NAME - 5
    ]


def _written(habit: Habit, name: str, conversations: int) -> str:
    rule, support, exceptions = habit
    demands = {key: value for key, value in asdict(rule).items() if value}
    lines = [f"{key}: {_steps(v) if isinstance(v, tuple) else json.dumps(v)}" for key, v in demands.items()]
    if exceptions:
        lines.append(f"tolerate: {math.ceil(100 * exceptions / conversations + 0.01) / 100}")
    head = f"  # support {support:,}, exceptions {exceptions:,}\n  - name: {_scalar(name)}\n"
    return head + "".join(f"    {line}\n" for line in lines)


def _steps(steps: AnyOf) -> str:
    items = [f"{{says: {_quoted(step)}}}" if isinstance(step, Says) else _scalar(step) for step in steps]
    return items[0] if len(items) == 1 else f"[{', '.join(items)}]"


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"[^\W\d][\w.-]*", text) else _quoted(text)


def _quoted(text: str) -> str:
    """A JSON string is a YAML string."""
    return json.dumps("".join(c if c.isprintable() else " " for c in text), ensure_ascii=False)
