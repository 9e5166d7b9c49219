"""Draft a rules file from dialogues. Each draft is counted by the engine that will later check it."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import permutations
from typing import Any

import yaml

from offscript.detector import PARAMETERS, Habit, History, Rule, Says, learn_procedure, sentences
from offscript.encoding.encoder import Encoder
from offscript.rules.declared import histories_of
from offscript.rules.parsing import LONGEST_NAME, LONGEST_STEP, MOST_RULES
from offscript_consumers.conversation import Conversation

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
    histories = histories_of(log, [Rule(tuple(spoken), confirmed=True)], lambda: encoder)
    callers = Counter(tool for history in histories for tool in history.calls if len(tool) <= LONGEST_STEP)
    common = callers.most_common(PARAMETERS.most_steps)
    tools = [tool for tool, count in common if count >= PARAMETERS.any_rule.support]
    counted = (Habit.of(rule, histories) for rule in _drafts(histories, tools, spoken))
    kept = [_with_arguments(habit, histories) for habit in counted if habit.meets()]
    # Of two rules that are kept equally well, an order or an agreement matters more than a count.
    kept.sort(key=lambda habit: (-habit.weight(), not (habit.rule.after or habit.rule.confirmed)))
    names, written = Counter[str](), []
    for habit in kept[:MOST_RULES]:
        names[name := _name(habit.rule)] += 1
        written.append(_written(habit, name if names[name] == 1 else f"{name}-{names[name]}", len(log)))
    return _HEADER.format(count=len(log)) + ("rules:\n" + "\n".join(written) if written else "rules: []\n")


def _gist(utterance: str) -> Says:
    """The utterance's question, or else its longest sentence."""
    parts = sentences(utterance)
    return Says(max(parts, key=lambda part: ("?" in part, len(part))).strip()[:LONGEST_STEP])


def _drafts(histories: Sequence[History], tools: Sequence[str], spoken: Sequence[Says]) -> Iterator[Rule]:
    for rule, *_ in learn_procedure(histories, tools, {}).habits:
        has = [[tool in h.calls for tool in rule.after] for h in histories if h.of(rule.step)]
        if len(rule.after) == 1 or (rule.after and sum(map(all, has)) <= MOST_SHARE_OF_BOTH * len(has)):
            yield replace(rule, any_answer=())
    for tool in tools:
        yield from (Rule((tool,), confirmed=True), Rule((tool,), required=True), Rule((tool,), at_most=1))
    for first, second in permutations(tools, 2):
        if sum(second in history.calls for history in histories) < MOST_SHARE_OF_FOLLOWER * len(histories):
            yield Rule((first,), then=(second,))
    yield from (Rule((step,), required=True) for step in spoken)


def _with_arguments(habit: Habit, histories: Sequence[History]) -> Habit:
    """The stricter rule, if the two steps concern the same thing nearly as often."""
    rule = habit.rule
    calls = [call for h in histories for call in h.of(rule.step)] if rule.after or rule.then else []
    names = Counter(name for call in calls if isinstance(call.arguments, dict) for name in call.arguments)
    for name, count in names.most_common():
        if count == len(calls) and (stricter := Habit.of(replace(rule, same=(name,)), histories)).meets():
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
    step, demand = " ".join(rule.step[0].split()[-4:]), next(w for w, holds in words.items() if holds)
    return re.sub(r"\W+", "-", f"{step} {demand}".lower())[: LONGEST_NAME - 5]


def _written(habit: Habit, name: str, conversations: int) -> str:
    rule, support, exceptions = habit
    tolerate = math.ceil(100 * exceptions / conversations + 0.01) / 100 if exceptions else 0
    entry = {k: v for k, v in {"name": name, **asdict(rule), "tolerate": tolerate}.items() if v}
    text = yaml.dump([entry], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    return textwrap.indent(f"# support {support:,}, exceptions {exceptions:,}\n{text}", "  ")


class _Dumper(yaml.SafeDumper):
    """Writes the steps of a key on one line, as the docs do."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, tuple):
            steps = self.represent_sequence(self.DEFAULT_SEQUENCE_TAG, data, flow_style=True)
            return steps if len(data) > 1 else steps.value[0]
        if not isinstance(data, str):
            return super().represent_data(data)
        text = self.represent_str("".join(c if c.isprintable() else " " for c in data))
        if not isinstance(data, Says):
            return text
        key, text.style = self.represent_str("says"), '"'
        return yaml.MappingNode(self.DEFAULT_MAPPING_TAG, [(key, text)], flow_style=True)
