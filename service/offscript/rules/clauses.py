"""A policy's clauses, and which of them a rule's quotations cover."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

# Fewer letters make a list's number, or a word such as "None".
FEWEST_LETTERS = 6
_WRAPPED = re.compile(r"(?<=[^\s.:!?])[ \t]*\n[ \t]*(?=[a-z]+\b[^\n]*[ .])(?![a-z][.)] )")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+(?=[^a-z])|(?<=[\u3002\uff01\uff1f])")
_BULLET = re.compile(r"^\s*(?:[-*+\u2022\u2013]|\w{1,2}[.)])\s+")


@dataclass(frozen=True)
class Clause:
    text: str
    # The tool whose name heads the clause, or "". A policy may repeat a sentence under each tool.
    tool: str

    def is_covered(self, quotations: Sequence[str], steps: Sequence[str]) -> bool:
        """A quotation may have several clauses, or be the larger part of a single clause."""
        own = _letters(self.text)
        is_quoted = any(own in q or (q in own and len(q) > len(own) / 2) for q in map(_letters, quotations))
        return is_quoted and (not self.tool or any(fnmatchcase(self.tool, step) for step in steps))


def listed(clauses: Sequence[Clause]) -> list[str]:
    """A line for each sentence, with the tools under which it stands."""
    tools: dict[str, list[str]] = defaultdict(list)
    for clause in clauses:
        tools[clause.text] += [clause.tool] if clause.tool else []
    return [f"- {', '.join(own)}: {text}" if own else f"- {text}" for text, own in tools.items()]


def clauses_in(policy: str, tools: Collection[str]) -> list[Clause]:
    """Each sentence and item of a list, but for headings and the words that lead into a list."""
    clauses, tool = list[Clause](), ""
    for line in _WRAPPED.sub(" ", policy).splitlines():
        if (name := line.strip(" \t#*-`:")) in tools or re.fullmatch(r"[a-z]+(?:_[a-z]+)+", name):
            # An item of a plain list of tools heads nothing.
            tool = name if line.rstrip(" *").endswith(":") or line.startswith("#") else ""
        elif line.startswith("#") or (not line.strip() and clauses and clauses[-1].tool == tool):
            tool = ""
        elif line.strip():
            clauses += [Clause(text.strip(), tool) for text in _SENTENCE_BREAK.split(_BULLET.sub("", line))]
    whole = (c for c in clauses if len(_letters(c.text)) >= FEWEST_LETTERS and not c.text.endswith(":"))
    return list(dict.fromkeys(whole))


@lru_cache(4096)
def _letters(text: str) -> str:
    """A model changes quotes, emphasis and spacing as it copies."""
    return re.sub(r"[\W_]+", "", text.casefold())
