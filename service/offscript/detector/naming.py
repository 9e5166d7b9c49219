"""Name a spoken step without naming a customer. Names reach metric labels, alerts and chat rooms."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from offscript.detector.wording import LETTER, LONGEST_TEXT, UNSPACED, sentences
from offscript_consumers.conversation import Turn
from offscript_consumers.masking import mask
from offscript_consumers.placeholders import PLACEHOLDER

GAP = "…"
NAME_CHARACTERS = 120
# A word is shown if this many of the step's dialogues have it, and a share of them that is higher the
# more it looks like a name: in small letters, in any other form, and as a proper noun or a code.
FEWEST_DIALOGUES = 3
SMALL_LETTERS_SHARE, OTHER_SHARE, PROPER_SHARE = 0.15, 0.3, 0.6
# A rare step may consist of one customer's reruns, so a proper noun needs this share of all dialogues too.
PROPER_SHARE_OF_ALL = 0.2

_PART = rf"(?:{LETTER}|[\d_])+"
_WORD = re.compile(rf"{PLACEHOLDER.pattern}|[{UNSPACED}]|[#$£€]?{_PART}(?:['\u2019.:/-]{_PART})*")
_GAPS = re.compile(rf"{GAP}(?:[\s,.:/*'\"()-]*{GAP})+")


class Vocabulary:
    """The words that the agent says in each of some dialogues."""

    def __init__(self, dialogues: Sequence[Sequence[Turn]]) -> None:
        self._words: list[set[str]] = []
        written: Counter[str] = Counter()
        for turns in dialogues:
            said = (part for turn in turns if turn.role == "agent" for part in sentences(turn.text))
            found = [[word[0] for word in _WORD.finditer(sentence)] for sentence in said]
            self._words.append({word.lower() for words in found for word in words})
            # Any word has a capital at the start of a sentence.
            written.update(word for words in found for word in words[1:])
        capitals = {word.lower() for word in written if written[word] > written[word.lower()]}
        self._capitals = {
            word for word in capitals if len(word) > 1 and not word.startswith(("i'", "i\u2019"))
        }
        self._anywhere = Counter(word for words in self._words for word in words)

    def shared(self, text: str, dialogues: Collection[int]) -> str:
        """The utterance, with a gap for each run of words that few of these dialogues have."""

        def shown(found: re.Match[str]) -> str:
            word = found[0].lower()
            least = (SMALL_LETTERS_SHARE if found[0].islower() else OTHER_SHARE) * len(dialogues)
            if word in self._capitals or re.search(r"[\d_]", word):
                is_common = self._anywhere[word] >= PROPER_SHARE_OF_ALL * len(self._words)
                least = PROPER_SHARE * len(dialogues) if is_common else math.inf
            count = sum(word in self._words[own] for own in dialogues)
            return found[0] if count >= max(FEWEST_DIALOGUES, least) else GAP

        return _GAPS.sub(GAP, _WORD.sub(shown, text[:LONGEST_TEXT]))


def shorten(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= NAME_CHARACTERS else line[: NAME_CHARACTERS - 3].rsplit(" ", 1)[0] + "..."


def distinct(names: Sequence[str]) -> list[str]:
    return [name if name not in names[:step] else f"{name} ({step + 1})" for step, name in enumerate(names)]


def renamed_steps(arrays: Mapping[str, Any], turns: Sequence[Sequence[Turn]], count: int) -> list[str]:
    """Step names in shared words, for a file of format 2 or 3, which names steps by whole utterances."""
    exemplars = [turns[position] for position in arrays.get("kept", range(len(turns)))[:count]]
    # Each exemplar has a state for each move, and one for its end.
    moves = [[*(turn.text for turn in own if turn.role != "user"), ""] for own in exemplars]
    states = [(owner, text) for owner, own in enumerate(moves) for text in own]
    vocabulary, names = Vocabulary(exemplars), arrays["steps.names"].tolist()
    for step in np.flatnonzero(~arrays["steps.is_tool"]).tolist():
        own = [states[state] for state in np.flatnonzero(arrays["steps.of_state"] == step)]
        name = names[step].removesuffix(f" ({step + 1})")
        whole = next((text for _, text in own if shorten(text) == name), name)
        names[step] = shorten(vocabulary.shared(mask(whole), {owner for owner, _ in own}))
    return distinct(names)
