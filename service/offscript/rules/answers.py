"""Find the rules in a model's answer. Each is compiled alone, so that a mistake costs only its own rule."""

import re
from dataclasses import dataclass, field

from offscript_consumers.errors import OffscriptError

_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*$", re.MULTILINE)
_ITEM = re.compile(r'( *)- +(?:\{|"?[a-z_]+"?:)')
_QUOTATION = re.compile(r"\s*#\s*clause:(.*)", re.IGNORECASE)


@dataclass
class Entry:
    # The item of a YAML list, without its indent and the answer's comments.
    text: str = ""
    quotations: list[str] = field(default_factory=list)


def entries_in(answer: str) -> list[Entry]:
    """An answer may have prose and fences around its list."""
    pieces = _FENCE.split(answer.replace("\xa0", " "))
    if len(pieces) % 2 == 0 and "step:" in pieces[-1]:
        # Half of a rule may compile, and mean something else.
        raise OffscriptError(
            "The answer is cut off before its closing ```: shorten it, or raise --max-tokens."
        )
    # Beside the file, an answer may quote a rule that it has changed.
    lines = max(reversed(pieces), key=lambda piece: piece.count("step:")).split("\n")
    entries, quotations, indent = list[Entry](), list[str](), ""
    for line in lines:
        if quoted := _QUOTATION.match(line):
            quotations.append(quoted[1])
        elif line.strip() and not line.lstrip().startswith("#"):
            item = _ITEM.match(line)
            if item and (not entries or len(item[1]) <= len(indent)):
                entries.append(Entry())
                indent = item[1]
            elif entries and not line[0].isspace():
                break
            if entries:
                entries[-1].text += f"{line.removeprefix(indent)}\n"
                entries[-1].quotations += quotations
                quotations = []
    if not entries:
        raise OffscriptError("The answer has no rule: write `rules:`, and a list of items with `- name:`.")
    return entries
