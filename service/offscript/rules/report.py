"""How a log fares under rules, in the shape that `check` and `backtest` print."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from offscript.rules.declared import Declared, Outcome, Rules
from offscript_consumers.conversation import Conversation


def rules_report(rules: Rules, log: Sequence[Conversation], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    broken = Counter(name for outcome in outcomes for name in outcome.broken)
    occurred = {name for outcome in outcomes for name in outcome.occurred}
    tools = sorted({turn.text for c in log for turn in c.turns if turn.role == "tool_call"})

    def described(one: Declared) -> dict[str, Any]:
        share = broken[one.name] / max(len(log), 1)
        # A forbidden tool should never occur, so only a near miss speaks of a typo there.
        suspects = [*one.mentions, *(step for step in one.rule.step if _near(step, tools))]
        unseen = [name for name in dict.fromkeys(suspects) if name not in occurred]
        return {
            "rule": one.name,
            "description": one.rule.in_words(),
            "conversations": broken[one.name],
            "share": share,
            "tolerate": one.tolerate,
            "exceeded": share > one.tolerate,
            "never_occurs": [{"step": name, "did_you_mean": _near(name, tools)} for name in unseen],
        }

    return {
        "rules": [described(one) for one in rules.declared],
        "violations": [asdict(found) for outcome in outcomes for found in outcome.violations],
    }


def _near(step: str, tools: Sequence[str]) -> str | None:
    return next(iter(difflib.get_close_matches(step, tools, n=1, cutoff=0.85)), None)
