"""Draft a rules file from dialogues. Each draft is counted by the engine that will later check it."""

import json
import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import permutations
from operator import attrgetter
from typing import Any

import yaml

from offscript import detector
from offscript.detector import PARAMETERS, Call, Habit, History, Purpose, Rule, Says, Standard
from offscript.encoding.encoder import Encoder
from offscript.rules.declared import histories_of
from offscript.rules.parsing import LONGEST_NAME, LONGEST_STEP, MOST_RULES, MOST_STEPS
from offscript_consumers.conversation import Conversation
from offscript_consumers.formats.fields import spelling

# A tool that comes in nearly every dialogue follows much else by chance.
MOST_SHARE_OF_FOLLOWER = 0.95
# Two tools are ways to one end only if few dialogues call both.
MOST_SHARE_OF_BOTH = 0.1
# What puts a rule in force. An agent seldom makes a look-up for nothing, so two dialogues show a need.
# That something never happens takes many to show.
PREPARATION, HABIT, ABSENCE = Standard(2, 0.03), Standard(10, 0.03), Standard(25, 0.03)
# What makes a rule worth a comment. Rarer tools share their rules.
DOUBTFUL = PARAMETERS.any_rule
# A result has many fields, so one must be this unlikely to have kept its value by chance.
MOST_CHANCE = 0.01
# One try and two retries.
ATTEMPTS = 3
_STATUS, _ID = re.compile(r"(?:^|_)(?:status|state)$"), re.compile(r"(?:^|_)ids?$")
_FIELD = re.compile(r"(?!(?:in|true|false|null)$)[A-Za-z_][A-Za-z_0-9]*")
_literal = partial(json.dumps, ensure_ascii=False)
_HEADER = """\
# Drafted from {count:,} conversations, the best kept first. Keep the rules that matter, and delete the rest.
# Where these conversations break a rule, `tolerate` lets them pass: lower it if they were wrong.
"""
_DOUBTS = "\n  # Doubtful: to use one of these, take the # off its lines, and any [] off `rules`.\n\n"


def suggest(log: Sequence[Conversation], utterances: Sequence[str], encoder: Encoder) -> str:
    """`utterances` are typical of the spoken steps."""
    spoken = list(dict.fromkeys(map(_gist, utterances)))
    histories = histories_of(log, [Rule(tuple(spoken), confirmed=True)], lambda: encoder)
    callers = Counter(tool for history in histories for tool in history.calls if len(tool) <= LONGEST_STEP)
    known = detector.tool_purposes(histories)
    purposes = {t: known[t] for t, _ in callers.most_common(PARAMETERS.most_steps) if known[t] != "reasoning"}
    habits = [*_preparations(histories, purposes), *_habits(histories, purposes)]
    habits += [Habit.of(Rule((step,), required=True), histories) for step in spoken]
    kept = [habit for habit in habits if _is_strong(habit) or habit.meets(DOUBTFUL)]
    kept.sort(key=lambda habit: (not _is_strong(habit), -habit.weight()))
    names, strong, doubtful = Counter[str](), list[str](), list[str]()
    for habit in kept[:MOST_RULES]:
        names[name := _name(habit.rule)] += 1
        text = _written(habit, name if names[name] == 1 else f"{name}-{names[name]}", len(log))
        (strong if _is_strong(habit) else doubtful).append(text)
    comments = _DOUBTS + re.sub(r"(?m)^  (?!#)", "  # ", "\n".join(doubtful)) if doubtful else ""
    rules = "rules:\n" + "\n".join(strong) if strong else "rules: []\n"
    return _HEADER.format(count=len(log)) + rules + comments


def _is_strong(habit: Habit) -> bool:
    rule = habit.rule
    # It can be right to decline, or to act again on another item. The number of attempts is only a guess.
    is_forced = rule.required and not isinstance(rule.step[0], Says)
    if is_forced or (rule.at_most and not rule.same) or rule.attempts:
        return False
    is_absence = rule.at_most or rule.not_after
    return habit.meets(PREPARATION if rule.after or rule.only_if else ABSENCE if is_absence else HABIT)


def _gist(utterance: str) -> Says:
    """The utterance's question, or else its longest sentence."""
    parts = detector.sentences(utterance)
    return Says(max(parts, key=lambda part: ("?" in part, len(part))).strip()[:LONGEST_STEP])


def _preparations(histories: Sequence[History], purposes: Mapping[str, Purpose]) -> Iterator[Habit]:
    """What comes before a change. A check that has said no, such as a login, guards answers as well."""
    refusing = {call.tool for history in histories for call in history.in_order if call.outcome == "no"}
    sharing = defaultdict[tuple[str, ...], list[str]](list)
    for learned, support, _ in detector.learn_procedure(histories, purposes, {}).habits:
        rule, purpose = Rule(learned.step, learned.after), purposes[learned.step[0]]
        both = sum(all(tool in h.calls for tool in (*rule.step, *rule.after)) for h in histories)
        if not rule.after or (len(rule.after) > 1 and both > MOST_SHARE_OF_BOTH * support):
            continue
        is_guarded = purpose == "change" or (purpose == "answer" and refusing.issuperset(rule.after))
        if purpose == "change" and support >= DOUBTFUL.support:
            yield _with_condition(_with_arguments(rule, histories), histories)
        elif is_guarded and _is_related(rule, histories) and not Habit.of(rule, histories).exceptions:
            sharing[rule.after] += rule.step
    for after, tools in sharing.items():
        if any(purposes[tool] == "change" for tool in tools):
            yield _with_arguments(Rule(tuple(sorted(tools)[:MOST_STEPS]), after), histories)


def _habits(histories: Sequence[History], purposes: Mapping[str, Purpose]) -> Iterator[Habit]:
    callers = {t: [h for h in histories if t in h.calls] for t in sorted(purposes) if purposes[t] == "change"}
    # An agent may reword a date or work out an amount, but it has to copy an id.
    ids = {t: tuple(n for n in _shared(_calls((t,), histories)) if _ID.search(spelling(n))) for t in callers}
    yield Habit.of(Rule(tuple(callers)[:MOST_STEPS], attempts=ATTEMPTS), histories)
    for tool in callers:
        step = (tool,)
        rules = [Rule(step, confirmed=True), Rule(step, required=True), Rule(step, at_most=1, same=ids[tool])]
        rules += [Rule(step, sourced=ids[tool])] if ids[tool] else []
        yield from (Habit.of(rule, histories) for rule in rules)
    for first, second in permutations(callers, 2):
        if len(callers[second]) < MOST_SHARE_OF_FOLLOWER * len(histories):
            yield _with_arguments(Rule((first,), then=(second,)), callers[first])
        # Only a dialogue with both changes could have had them in the other order.
        if same := tuple(name for name in ids[first] if name in ids[second]):
            both = [history for history in callers[first] if second in history.calls]
            yield Habit.of(Rule((first,), not_after=(second,), same=same), both)


def _calls(steps: tuple[str, ...], histories: Sequence[History]) -> list[Call]:
    return [call for history in histories for call in history.of(steps)]


def _shared(calls: Sequence[Call]) -> list[str]:
    """The arguments that all of these calls have."""
    names = Counter(name for call in calls if isinstance(call.arguments, dict) for name in call.arguments)
    return [name for name, count in names.items() if count == len(calls)]


def _is_related(rule: Rule, histories: Sequence[History]) -> bool:
    """A look-up of something else may come first by chance. One without arguments concerns everything."""
    own, other = (set(_shared(_calls(steps, histories))) for steps in (rule.step, rule.after))
    return not other or bool(own & other)


def _with_arguments(rule: Rule, histories: Sequence[History]) -> Habit:
    """With each argument that the two steps share, if that adds no exception."""
    habit, calls = Habit.of(rule, histories), _calls(rule.step, histories)
    for name in _shared(_calls(rule.after + rule.then, histories)):
        if any(call.values_of(name) for call in calls):
            stricter = Habit.of(replace(rule, same=(*habit.rule.same, name)), histories)
            habit = min(stricter, habit, key=attrgetter("exceptions"))
    return habit


def _with_condition(habit: Habit, histories: Sequence[History]) -> Habit:
    """With the look-up's most telling answer, if that adds no exception."""
    rule, look_ups = habit.rule, _calls(habit.rule.after, histories)
    counts = Counter(condition for call in look_ups for condition in _conditions(call))
    for condition in sorted(counts, key=counts.__getitem__) if len(rule.after) == 1 else ():
        is_telling = (counts[condition] / len(look_ups)) ** habit.support <= MOST_CHANCE
        # Where "no" is the good answer, `after` is always broken and only a condition can ask for it.
        if 2 * counts[condition] > habit.support and (is_telling or not habit.meets()):
            stricter = Habit.of(replace(rule, after=(), only_if=condition), histories)
            if stricter.exceptions <= habit.exceptions and stricter.meets():
                return stricter
    return habit


def _conditions(call: Call) -> Iterator[str]:
    """What a result's flags and statuses say. A plain true is what `after` demands."""
    result = call.known_result
    fields = result if isinstance(result, dict) else {"": False} if result is False else {}
    for key, value in fields.items():
        if isinstance(value, bool) or (isinstance(value, str) and _STATUS.search(spelling(key))):
            path = (
                f".{p}" if _FIELD.fullmatch(p) else f"[{_literal(p)}]" for p in (call.tool, str(key)) if p
            )
            if len(condition := f"last{''.join(path)} == {_literal(value)}") <= detector.LONGEST_EXPRESSION:
                yield condition


def _name(rule: Rule) -> str:
    words = {
        f"after {' or '.join(rule.after)}": rule.after,
        f"then {' or '.join(rule.then)}": rule.then,
        f"if {rule.only_if}".replace("last", "", 1): rule.only_if,
        f"known {' '.join(rule.sourced)}": rule.sourced,
        f"not after {' or '.join(rule.not_after)}": rule.not_after,
        "attempts": rule.attempts,
        "confirmed": rule.confirmed,
        "required": rule.required,
        "once": rule.at_most,
    }
    step = "calls" if len(rule.step) > 1 else " ".join(rule.step[0].split()[-4:])
    demand = next(text for text, holds in words.items() if holds)
    return re.sub(r"\W+", "-", f"{step} {demand}".lower())[: LONGEST_NAME - 5].strip("-")


def _written(habit: Habit, name: str, conversations: int) -> str:
    rule, support, exceptions = habit
    # Reading text errs now and then, even where it has not yet.
    allowed = exceptions + (rule.confirmed or isinstance(rule.step[0], Says))
    tolerate = math.ceil(100 * allowed / conversations + 0.01) / 100 if allowed else 0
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
