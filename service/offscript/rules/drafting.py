"""From a policy to a rules file: brief a model, try its answer on past conversations, and give feedback."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from textwrap import indent, wrap

import yaml

from offscript.detector import Violation, nearest, outcome_of
from offscript.monitor.statistics import wilson_interval
from offscript.rules.answers import Entry, entries_in
from offscript.rules.clauses import Clause, clauses_in, listed
from offscript.rules.declared import Declared, GetEncoder, Rules
from offscript.rules.gaps import RuleOutcome, report_on
from offscript.rules.parsing import MOST_RULES, rules_in
from offscript.rules.shapes import tools_in_words
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import mask, masked

LONGEST_POLICY, LONGEST_LABEL, MOST_EXAMPLES, MOST_CALLS_SHOWN = 100_000, 300, 3, 8
EXAMPLE_COLUMNS = 120
_HEADER = "Drafted by a model, and tried on {:,} conversations. Read each rule before you put it in force."
_AGAIN = (
    "Answer with the whole file again, corrected. Keep a rule as it is if the agent did break the policy."
)


@dataclass(frozen=True)
class Draft:
    """A rules file, or one rule's part of it."""

    # Empty if no rule compiles.
    file: str
    # For the model, and so without customers' values.
    feedback: list[str]
    problems: int
    covered: frozenset[Clause] = frozenset()


class Drafter:
    def __init__(self, policy: str, log: Sequence[Conversation], workflow: str | None, encoder: GetEncoder):
        if not 0 < len(policy.strip()) <= LONGEST_POLICY:
            raise OffscriptError(f"The policy is empty, or longer than {LONGEST_POLICY:,} characters.")
        policy, self._log, self._workflow, self._encoder = mask(policy.strip()), log, workflow, encoder
        tools = tools_in_words(masked(log), policy)
        brief = Template(files(__package__).joinpath("brief.md").read_text(encoding="utf-8"))
        self.brief = brief.substitute(policy=policy, tools=tools)
        self._names, self._words = sorted(set(re.findall(r"\w+", tools))), set(re.findall(r"\w+", policy))
        self._clauses = clauses_in(policy, {t.text for c in log for t in c.turns if t.role == "tool_call"})

    def ask(self, chat: Callable[..., str], rounds: int, report: Callable[[str], None]) -> Draft:
        """The model's best draft. Only its latest answer goes back, so a request's size is bounded."""
        messages, drafts = [{"role": "user", "content": self.brief}], list[Draft]()
        for number in range(1, rounds + 1):
            try:
                answer = chat(messages, number)
            except OffscriptError as error:
                if not any(draft.file for draft in drafts):
                    raise
                report(f"{error} The best draft so far stands.")
                break
            drafts.append(draft := self.tried(answer))
            report(f"Answer {number}: clauses covered: {len(draft.covered)}; problems: {draft.problems}.")
            if not draft.problems or (draft.file and draft in drafts[:-1]):
                break
            feedback = "\n".join([*draft.feedback, _AGAIN])
            messages[1:] = [{"role": "assistant", "content": answer}, {"role": "user", "content": feedback}]
        # Coverage comes first, or else dropping a rule would be a way to a better draft.
        return max(reversed(drafts), key=lambda d: (bool(d.file), len(d.covered), -d.problems))

    def tried(self, answer: str) -> Draft:
        compiled, refused = self._compile(answer)
        if not compiled:
            return Draft("", refused, len(refused))
        report = report_on(Rules([declared for _, declared in compiled], None, self._encoder), self._log)
        parts = list(map(self._part, (entry for entry, _ in compiled), report.rules))
        covered = frozenset(clause for part in parts for clause in part.covered)
        rest = listed([clause for clause in self._clauses if clause not in covered])
        rest.insert(0, "No rule covers these clauses:" if rest else "A rule quotes each clause.")
        head = _comments([_HEADER.format(len(self._log)), *(f"Left out: {line}" for line in refused)])
        head += yaml.safe_dump({"workflow": self._workflow}) if self._workflow else ""
        return Draft(
            "\n".join([f"{head}rules:", *(part.file for part in parts), _comments(rest)]),
            [*refused, *(line for part in parts for line in part.feedback), *rest],
            len(refused) + sum(part.problems for part in parts),
            covered,
        )

    def _compile(self, answer: str) -> tuple[list[tuple[Entry, Declared]], list[str]]:
        """The rules that compile, and the mistakes of the others."""
        try:
            entries = entries_in(answer)
        except OffscriptError as error:
            return [], [str(error)]
        compiled = dict[str, tuple[Entry, Declared]]()
        refused = [f"A file may have at most {MOST_RULES} rules."] if entries[MOST_RULES:] else []
        for entry in entries[:MOST_RULES]:
            label = f"The rule `{entry.text.splitlines()[0][:LONGEST_LABEL]}`"
            try:
                declared = rules_in(entry.text, label, self._encoder).declared[0]
            except OffscriptError as error:
                refused.append(str(error))
                continue
            if compiled.setdefault(declared.name, (entry, declared))[0] is not entry:
                refused.append(f"{label} has the name of an earlier rule; give it another.")
        return list(compiled.values()), refused

    def _part(self, entry: Entry, rule: RuleOutcome) -> Draft:
        flags, unjudged, concerned = rule.broken_in, rule.not_judged_in, rule.concerned
        clauses = [c for c in self._clauses if c.is_covered(entry.quotations, rule.declared.rule.steps)]
        mistakes = list(self._unseen(rule))
        notes = [f"Flags {len(flags):,} of the {concerned:,} conversations that have its step.", *mistakes]
        if not clauses:
            notes.append("No `# Clause:` line above it has the policy's sentence on this step.")
        # Even a careless agent keeps a right rule often. Chance may make a few conversations all break it.
        if flags and wilson_interval(len(flags) / concerned, concerned)[0] > 0.5:
            notes.append("That is many: keep the rule only if the policy demands all of it.")
        if unjudged:
            notes.append(f"Not judged in {len(unjudged):,}: it needs a value that is masked, cut or unknown.")
        found = [*list(flags.values())[:MOST_EXAMPLES], *list(unjudged.values())[:1]]
        examples = (line for violation in found for line in _example(violation))
        quoted = dict.fromkeys(f"Clause: {clause.text}" for clause in clauses)
        # A violation's description has values. The calls before it show as well why it was flagged.
        paths = Counter(_calls_up_to(self._log[n], flag.turn) for n, flag in flags.items())
        usual = (
            f"  In {count:,}, the calls were: {path}." for path, count in paths.most_common(MOST_EXAMPLES)
        )
        return Draft(
            indent(_comments([*quoted, *notes, *examples]) + entry.text, "  "),
            [f"{rule.rule}: {' '.join(notes)}", *usual],
            len(notes) - 1,
            frozenset(() if mistakes else clauses),
        )

    def _unseen(self, rule: RuleOutcome) -> Iterator[str]:
        """A tool that the policy names may simply be rare, and then so is all that its rule reads."""
        for name in (unseen.step for unseen in rule.never_occurs):
            is_due = rule.concerned or name in rule.declared.rule.step
            if is_due and name.removeprefix("last.") not in self._words:
                # A hint from the log itself could be a key that is a customer's value.
                close = nearest(word := re.split(r"[ .]", name)[-1], self._names)
                yield f"No conversation has {name}." + f" Is {close} meant?" * (close not in (None, word))


def _example(violation: Violation) -> list[str]:
    text = f"  {violation.conversation_id}, turn {violation.turn}: {violation.description}"
    return wrap(text, EXAMPLE_COLUMNS, subsequent_indent="    ", break_on_hyphens=False)


def _calls_up_to(conversation: Conversation, turn: int) -> str:
    calls = [call for call in conversation.turns[: turn + 1] if call.role == "tool_call"]
    return ", ".join(f"{call.text} ({outcome_of(call)})" for call in calls[-MOST_CALLS_SHOWN:]) or "none"


def _comments(lines: Iterable[str]) -> str:
    """YAML has more line breaks than \\n, and refuses control characters even in a comment."""
    return "".join(f"# {''.join(c if c.isprintable() else ' ' for c in line)}\n" for line in lines)
