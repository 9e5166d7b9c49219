"""What a sentence of the agent does: asks, denies, supposes or tells, and which deed it tells of.

The words are English. In another language, a sentence without a question mark tells, and of no deed.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from offscript.arrays import Floats
from offscript.detector.parameters import PARAMETERS
from offscript.detector.wording import asks, sentences, words_of

Mood = Literal["asks", "denies", "supposes", "tells"]

_DENIES = re.compile(
    r"\b(?:not|never|cannot|unable|nothing|none|neither|unfortunately|failed|fails|unsuccessful|error"
    r"|declined|denied|rejected|no(?! (?:problem|worries|extra|additional|further|charge|cost|fee)))\b|n't\b"
)
# A promise, a condition, or what the user said.
_SUPPOSES = re.compile(
    r"\b(?:(?:i|we)(?: will|'ll| shall|'m going to| am going to)|let me|let's|will be \w+ed|can|could|would"
    r"|may(?! \d)|might|should|must|needs? to|if|once|when|until|unless|before|after|whether|please"
    r"|you (?:said|mentioned)|sorry (?:that|to hear)|i understand)\b|^(?:since|because)\b"
)
_ADVERBS = r"(?: (?:been|now|just|also|all|both|\w+ly|(?:gone|went) ahead and))*"
_PAST = r"(?P<verb>\w{2,}(?<!e)ed|sent|made|paid|set|reset|done|put|given|taken|sold|bought|withdrawn|frozen)"
# "Was booked" may be history, and so may "has already been booked". These forms tell news.
_DEEDS = [
    re.compile(pattern)
    for pattern in (
        rf"\b(?:i|we)(?:'ve| have)?{_ADVERBS} {_PAST}\b(?P<object>(?: \S+){{0,4}})",
        rf"(?:(?:\bhas|\bhave|'ve)(?= (?:\w+ )?been)|\bis now|\bare now|'re now){_ADVERBS} {_PAST}\b",
        rf"(?<!to )\b(?:(?:was|were) )?successfully {_PAST}\b",
        rf"\b(?:(?:was|were) )?{_PAST} successfully\b",
        r"(?:\b(?:is|are|was) |'s |^(?:you're |all )?)(?:now )?(?P<verb>successful|complete|done|all set)\b",
        r"\b(?:is|are) (?:now )?(?P<verb>confirmed|on its way)\b",
        r"\b(?:has )?(?P<verb>(?:went|gone) through)\b",
    )
]
# These change nothing.
_READS = re.compile(
    r"(?:locat|retriev|check|review|look|search|verifi|authenticat|identifi|not|notic|mention|calculat"
    r"|receiv|provid|gather|list|tri|attempt|want|ask|request|select|reach|experienc|encounter|us|pull)ed\b"
    r"|confirmed (?:that|you|your \w+ (?:is|has))\b"
)
# These take their meaning from a noun, as in "the refund has been processed".
_LIGHT = re.compile(
    r"(?:process|complet|issu|submitt|confirm|finali[sz]|initiat|plac|appli)ed"
    r"|made|done|successful|complete|all set|on its way|\w+ through"
)
_CLAUSE_BREAK = re.compile(
    r";|[,:]? (?:but|however|although),? |, (?:and|so) | [-\u2013\u2014] "
    r"|(?<!unfortunately), (?=(?:i|we|your \w+|the \w+)(?:'ve| have| has)\b)"
)
# Done, whether that is news or history.
_DONE = re.compile(
    rf"(?:\b(?:was|were|is|been|already|you are)|'re|^\w+(?= \w+\W*$)|^){_ADVERBS} ?\b{_PAST}\b"
)
_IN_THE_PAST = re.compile(rf"(?:\b(?:i|we|was|were|has|have)|'ve){_ADVERBS} {_PAST}\b")
# The words for one kind of act. A verb that is not here stands for itself.
_ACTS = {
    "cancel": r"cancel|terminat|delet|remov|clos(?:e|ing)|end(?:ed)?\b(?! in)|stop\b|void|call(?:ed)? off",
    "refund": r"refund|reimburs|credited|(?:money|\d) back|return",
    "book": r"book|reserv(?:e|ing)|schedul|purchas|buy|bought|(?:ma[kd]e|plac\w+) \w+ (?:reservation|order)",
    "change": r"chang|updat|modif|edit|(?:up|down)grad|switch|reschedul|mov(?:e|ing)|exchang|replac",
    "add": r"add(?:s|ed|ing)?\b|includ",
    "send": r"send|sent\b|transfer|pay(?:ing)?\b|paid|wir(?:e|ing)",
    "block": r"block|freez|frozen|lock|suspend|disabl|deactivat",
    "read": r"look|check(?:ing)?\b(?! in)|search|show|hear|explain|review|pull",
}
_ACT = re.compile("|".join(rf"\b(?P<{act}>{words})(?!\w* (?:polic|label))" for act, words in _ACTS.items()))
_FILLERS = re.compile(r"\b(?:i|we|you|your|the|an?|ha(?:ve|s)|ve|been|is|was|now|to|for|successfully)\b")


class Clause(NamedTuple):
    text: str
    mood: Mood
    # The verb of what it says has just been done.
    deed: str | None = None
    # If that verb is as vague as "processed": the words that say what was done.
    nouns: str | None = None


def clauses(sentence: str) -> list[Clause]:
    plain = sentence.lower().replace("\u2019", "'").replace("*", "").strip()
    return list(map(_clause, _CLAUSE_BREAK.split(plain)))


def _clause(text: str) -> Clause:
    deeds = (found for pattern in _DEEDS for found in pattern.finditer(text))
    found = next((found for found in deeds if not _READS.match(text, found.start("verb"))), None)
    # What follows a deed does not take it back: "has been cancelled and will not be charged".
    head = text[: found.end("verb")] if found else text
    if asks(text) or _DENIES.search(head):
        return Clause(text, "asks" if asks(text) else "denies")
    if _SUPPOSES.search(head):
        return Clause(text, "supposes")
    if not found:
        return Clause(text, "tells")
    nouns = found.groupdict().get("object") or text[: found.start()]
    return Clause(text, "tells", found["verb"], nouns if _LIGHT.fullmatch(found["verb"]) else None)


def acts_in(text: str) -> set[str | None]:
    """The booking in "cancel your booking" is a thing, and in "go on with the booking" an act."""
    others = {found.lastgroup for found in _ACT.finditer(text.replace("booking", ""))}
    return others or ({"book"} if "booking" in text else set())


def stems_in(text: str) -> set[str]:
    return set(map(_stem, words_of(_FILLERS.sub("", text.lower()))))


def _done(clause: Clause) -> str:
    """The words that name what a clause says has been done."""
    if clause.mood != "tells" or not (clause.deed or _DONE.search(clause.text)):
        return ""
    told = _SUPPOSES.split(clause.text)[0]
    verbs = [clause.deed or "", *(v for v in re.findall(rf"\b{_PAST}\b", told) if not _READS.match(v))]
    is_vague = any(_LIGHT.fullmatch(verb) or verb in ("sent", "given") for verb in verbs)
    return told if is_vague else " ".join(verbs).strip()


def steps_said(
    steps: Collection[str], texts: Sequence[str], encode: Callable[[Sequence[str]], Floats]
) -> list[list[str]]:
    """For each of the agent's texts, the steps that the text or one of its sentences says.

    A step is given by one typical sentence, with no reference to help. Sentence vectors put the steps of one
    topic close together, so the sentence's key words count too, and so do mood and tense.
    """
    words = {step: list(dict.fromkeys(words_of(step))) for step in steps}
    parts = [[text, *sentences(text)[: PARAMETERS.most_sentences]] for text in texts]
    needed = list({text for group in (steps, *words.values(), *parts) for text in group})
    vectors = dict(zip(needed, encode(needed), strict=True))
    split = {text: [c for sentence in sentences(text) for c in clauses(sentence)] for text in needed}
    read = {*needed, *(clause.text for own in split.values() for clause in own)}
    stems = {text: set(map(_stem, words_of(text))) for text in read}
    said: list[list[str]] = [[] for _ in texts]
    for step in steps:
        # A key word by itself means much of what the sentence does, in any language.
        weights = np.array([vectors[word] @ vectors[step] for word in words[step]]).clip(0.01) ** 2
        keys = list(zip(words[step], (weights / max(weights.sum(), 1e-9)).tolist(), strict=True))
        held = {text: sum(share for word, share in keys if _stem(word) in has) for text, has in stems.items()}
        nearest = {text: max(own, key=lambda clause: held[clause.text]) for text, own in split.items()}
        wanted = max(split[step], key=lambda c: (c.mood == "asks", bool(c.deed), held[c.text]))
        for text, pieces, found in zip(texts, parts, said, strict=True):
            # A report stands even if a question follows it.
            doubt = PARAMETERS.other_mood * (asks(text) != asks(step) and not wanted.deed)
            match = {p: vectors[p] @ vectors[step] + PARAMETERS.key_words * held[p] - doubt for p in pieces}
            if any(_says(nearest[p], wanted, is_close=match[p] > PARAMETERS.says_match) for p in pieces):
                found.append(step)
    return said


def _stem(word: str) -> str:
    return word[: PARAMETERS.stem_letters]


def _says(clause: Clause, wanted: Clause, *, is_close: bool) -> bool:
    """Vectors hardly tell a deed from its denial, its promise or another deed."""
    if wanted.mood == "asks" or not (is_close or wanted.deed):
        return is_close
    if not wanted.deed:
        past, other = (clause, wanted) if _IN_THE_PAST.search(clause.text) else (wanted, clause)
        is_to_come = other.mood == "supposes" and not _IN_THE_PAST.search(other.text)
        is_other_tense = is_to_come and past.mood == "tells" and _IN_THE_PAST.search(past.text)
        return (clause.mood == "denies") == (wanted.mood == "denies") and not is_other_tense
    done, asked = _done(clause), wanted.nouns or wanted.deed
    acts, asked_acts = acts_in(done), acts_in(_done(wanted))
    if acts & asked_acts or (not asked_acts and stems_in(done) & stems_in(asked)):
        return is_close or stems_in(wanted.text.replace(wanted.deed, "")) <= stems_in(clause.text)
    if asked_acts or (acts and clause.nouns):
        return is_close and not acts and clause.nouns is not None
    # An act that has no known words may be told in any way.
    return is_close and clause.mood == "tells" and bool(done or re.search(rf"\b{_PAST}\W*$", clause.text))
