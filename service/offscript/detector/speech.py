"""What a sentence of the agent does: asks, denies, supposes or tells, and which deed it tells of.

The words are English. In another language, a sentence without a question mark tells, and of no deed.
"""

import re
from typing import Literal, NamedTuple

from offscript.detector.wording import asks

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
_PAST = r"(?P<verb>\w{2,}ed|sent|made|paid|set|reset|done|put|given|taken|sold|bought|withdrawn|frozen)"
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
_CLAUSE_BREAK = re.compile(r";|[,:]? (?:but|however|although),? |, (?:and|so) | [-\u2013\u2014] ")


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
