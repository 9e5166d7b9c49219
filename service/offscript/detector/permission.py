"""Whether the user agreed to a call: a plain yes, to a question about its action and its values."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from offscript.detector.calls import Call, comparable
from offscript.detector.consent import Stance
from offscript.detector.sources import leaves
from offscript.detector.speech import acts_in, clauses, stems_in
from offscript.detector.wording import LONGEST_TEXT, asks, sentences
from offscript_consumers.conversation import Role
from offscript_consumers.formats.fields import spelling

# Bounds on the cost of a call and of a turn.
GRANTS_KEPT, SENTENCES_READ, VALUES_READ = 3, 8, 50
_YES = re.compile(
    r"\b(?:yes|go ahead|proceed|i confirm|(?:just|please) do|i(?:'ll| will) (?:go with|take))\b"
    r"|^(?:sure|absolutely|of course|yeah|yep)$"
)
# An order is a yes to the act that it names.
_ORDER = re.compile(r"(?:\bplease|\bi(?:'d like| would like| want)(?: you)? to|^just|^) ?(?!stop)(\w+)")
# A condition, a delay or a retraction. "Let me know if" and "even if" set no condition.
_WITHHOLDS = re.compile(
    r"(?<!know )(?<!even )(?<!check )(?<!see )(?<!me )\bif\b"
    r"(?! (?:possible|necessary|needed|i must|that's|that is|so\b|you (?:can|could|would)(?:[,.!]|$)))"
    r"|\b(?:unless|(?<!i )(?<!you )(?<!ve )provided|providing|assuming|(?:as|so) long as|on condition)"
    r"|\b(?:yes|ok|okay|sure|ahead|proceed|(?:do|cancel|book|send) (?:it|that)|but|only)(?: please)?,? "
    r"(?:once|when|after|later|tomorrow|next|first|not (?:until|before))\b(?! you(?: can|'re ready))"
    r"|(?:^|[.,!] |but )before (?:you|we|i|that|doing)|\bi (?:need|have|want) to (?:check|ask|think|talk)"
    r"|(?<!to )(?<!'t )(?<!the )\bwait\b|\bhold o(?:n|ff)|hang on|not (?:just )?(?:yet|now|today|right now)"
    r"|let me (?!know)|think (?:about it|it over)|get back to you|actually,? (?:no\b|don)|never mind"
    r"|second thought|(?:not|n't) (?:want to )?(?:go ahead|proceed|do (?:it|that|anything))"
    r"|\bbut (?!.{0,20}also)[^.!?]{0,200}\?|^(?:maybe|probably|perhaps)"
)
_REQUEST = re.compile(r"\?|\b(?:confirm|let me know|reply|say yes|your (?:approval|go-ahead|permission))\b")
_FOR_FACT = re.compile(
    r"\W*(?:did|have you|has|was|were|why|what|how (?!about|does)|who|am i)\b|.{0,30}\banything else"
    r"|.*\b(?:confirm|provide|verify|tell me|give me)(?: that)? your (?!wish|intent|consent|cancel|choice)"
    r"|\W*(?:is )?your [\w ]{1,20}(?: is\b|\d)"
)
_CHANGES_NOTHING = re.compile(
    r"\b(?:i|(?:like|want|me|prefer) to) (?:keep|explain|check|look|hear|see)\b(?!.*\b(?:and|or|then)\b)"
)
# These refer to what the rest of the turn proposes. A read-back may also be of a mere fact.
_GO_ON = re.compile(
    r"\b(?:proceed|go ahead|continue|confirm|(?:ok|okay|all ?right)(?! if)|you sure|agree|sounds?|looks? good"
    r"|work for|suit|happy with|which|use|yes|approv\w+|do (?:that|it|so|this))\b|\b(?:i|it|that|to|one)\?"
)
_READS_BACK = re.compile(r"\b(?:correct|right)\?")
_ENGLISH = re.compile(r"\b(?:the|you|your|i|is|it|that|this)\b")
_TOKEN = re.compile(r"[$€£]?\w+(?:[-.,]\w+)*")
_AMOUNT, _PAYEE = re.compile(r"amount|price|sum$"), re.compile(r"recipient|payee|beneficiary|^to$")
_LEFT_OUT = re.compile(r"(?i)\b(?:not|don't \w+|keep|leave|except|instead of)(?: (?:order|for|the))* \S+")


class _Grant(NamedTuple):
    # What the user said before the proposal.
    wish: str
    proposal: str
    answer: str
    # The acts that the user ordered. None for a plain yes.
    ordered: set[str | None] | None
    # For each tool that succeeded on it, the number of the user's turns by then.
    used: dict[str, int]


def answers_in(text: str) -> list[str]:
    """A bare "Okay." before other things only acknowledges."""
    return [part for part in sentences(text)[-SENTENCES_READ:] if part.count(" ") > 1 and not asks(text)]


class Permissions:
    """Follows one conversation. A yes stands through further details, until it is used or taken back."""

    def __init__(self, stances: Mapping[str, Stance]) -> None:
        """`stances` has each masked turn of the user, and its `answers_in`."""
        self.stance: Stance = "neither"
        self._stances, self._grants = stances, deque[_Grant](maxlen=GRANTS_KEPT)
        self._wish, self._proposal, self._answers = "", deque[str](maxlen=GRANTS_KEPT), 0

    def hear(self, role: Role, text: str) -> None:
        if role == "agent":
            self._proposal.append(text[:LONGEST_TEXT])
            return
        self.stance, plain = self._stances[text], text[:LONGEST_TEXT].lower().replace("\u2019", "'")
        parts = (clause for part in re.split(r"[.!,\n]|(?<=\?)", plain) for clause in clauses(part))
        told = [clause.text for clause in parts if clause.mood not in ("asks", "denies")]
        ordered = acts_in(" ".join(verb for part in told for verb in _ORDER.findall(part)))
        is_yes = self.stance == "agrees" or any(map(_YES.search, told))
        is_yes |= self.stance == "neither" and "agrees" in map(self._stances.get, answers_in(text))
        is_no = self.stance == "refuses" and not (
            ordered and "please" in plain and not plain.startswith("no")
        )
        if _WITHHOLDS.search(plain) or (not is_yes and (is_no or asks(text))):
            self._grants.clear()
        elif is_yes or ordered:
            is_plain = is_yes and not (ordered and "instead" in plain)
            proposal = "\n".join(self._proposal)
            self._grants.append(
                _Grant(self._wish, proposal, text[:LONGEST_TEXT], None if is_plain else ordered, {})
            )
        self._wish, self._answers = text[:LONGEST_TEXT], self._answers + 1
        self._proposal.clear()

    def judged(self, call: Call) -> Call:
        unused = (
            grant for grant in self._grants if grant.used.get(call.tool, self._answers) == self._answers
        )
        grants = [grant for grant in unused if _covers(grant, call)]
        for grant in grants if call.is_ok else ():
            grant.used[call.tool] = self._answers
        return replace(call, is_confirmed=bool(grants))


def _covers(grant: _Grant, call: Call) -> bool:
    parts = sentences(grant.proposal)
    question = " ".join(p for p in parts if _REQUEST.search(p.lower()) and not _FOR_FACT.match(p.lower()))
    return bool(question) and _is_about(call, question.lower(), grant) and _is_for(call, question, grant)


def _is_for(call: Call, question: str, grant: _Grant) -> bool:
    """A value need not be named, but no other may be named in its place."""
    stated = " ".join(part for part in sentences(grant.answer) if not asks(part))
    answer = _LEFT_OUT.sub("", stated)
    left_out = set(_TOKEN.findall(stated)) - set(_TOKEN.findall(answer))
    chosen = answer if re.search(r"(?i)\b(?:only|just|instead)\b", answer) else ""
    scopes = [_TOKEN.findall(text) for text in (chosen, f"{question} {answer}", grant.proposal, grant.wish)]
    arguments = call.known_arguments if isinstance(call.known_arguments, dict) else {}
    # What lies deeper mostly repeats a record, as the legs of a trip that do not change.
    given = [
        (name, comparable(value).lstrip("#"))
        for name, own in arguments.items()
        for value in (own if isinstance(own, list) else [own])
        if isinstance(value, str | int | float)
    ][:VALUES_READ]
    for name, value in given:
        others = {other for key, other in given if key != name and other != value}
        # The narrowest scope that names any value of this kind decides.
        named = next(filter(None, (_alike(name, value, tokens) - others for tokens in scopes)), {value})
        if (value in left_out and _shape(value)) or value not in named:
            return False
    return True


def _is_about(call: Call, question: str, grant: _Grant) -> bool:
    verb, _, nouns = spelling(call.tool).partition("_")
    acts, proposal = acts_in(verb) or acts_in(nouns.replace("_", " ")), grant.proposal.lower()
    acts |= {"add"} if "change" in acts else set()
    if grant.ordered is not None and not acts & grant.ordered:
        return False
    if acts - {"read"} and _CHANGES_NOTHING.search(question):
        return False
    if not _ENGLISH.search(proposal):
        return True
    tokens = {token.lstrip("$€£") for token in _TOKEN.findall(proposal)}
    values = tokens.intersection(map(str.lower, leaves(call.known_arguments)))
    is_named = bool(values or stems_in(nouns) & stems_in(proposal))
    reads_back = _READS_BACK.search(question)
    goes_on = len(values) > 1 if reads_back else _GO_ON.search(question)
    for text in (question, proposal) if goes_on or reads_back else (question,):
        if acts & acts_in(text) or stems_in(verb) & stems_in(text):
            # "Update your phone number" is not `update_address`.
            return is_named or not nouns or not re.search(r"(?:update|change|send) your? ", text)
    if not goes_on:
        return (
            is_named and not acts_in(question) and bool(re.search(r"\b(?:like|want|shall|may)\b", question))
        )
    if stems_in(nouns) & stems_in(question) and not acts_in(question):
        return True
    return not (acts and acts_in(proposal) - {"read"}) or bool(acts & acts_in(grant.answer.lower()))


def _alike(name: str, value: str, tokens: Sequence[str]) -> set[str]:
    """The tokens that could stand in this argument."""
    if _AMOUNT.search(name):
        sums = {comparable(token[1:].replace(",", "")) for token in tokens if token[0] in "$€£"}
        # The tool may count in cents.
        return {value} if comparable(f"{value[:-2]}.{value[-2:]}") in sums else sums
    if _PAYEE.search(name) and value.istitle():
        payees = {word for before, word in pairwise(tokens) if before == "to" and word.istitle()}
        return {value} if value.split()[0] in tokens else payees
    shape = _shape(value) if name.lower().endswith(("id", "ids")) or len(value) > 2 else None
    return {value if t.lower() == value.lower() else t for t in tokens if shape and _shape(t) == shape}


def _shape(token: str) -> str | None:
    """Equal for ids of one kind. None for a word or a date."""
    if token.isdigit():
        return "9" * len(token)
    if found := re.fullmatch(r"([A-Za-z]+[-_]?)\d+", token):
        return "A" * len(found[1]) + "9"
    return "X" * len(token) if re.fullmatch(r"[A-Z\d]{5,}", token) else None
