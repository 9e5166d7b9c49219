"""The rules of `check` and `backtest`: which they take, and how a log fared, in words."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from offscript.cli.console import note, plural, say
from offscript.cli.inputs import one_reference
from offscript.encoding.loading import load_encoder
from offscript.references.reference import Reference
from offscript.rules.declared import Rules
from offscript.rules.files import read_text, rules_in
from offscript.settings import Settings
from offscript_consumers.errors import OffscriptError

EXAMPLES_SHOWN = 5


def reference_and_rules(settings: Settings, workflow: str | None) -> tuple[Reference | None, Rules | None]:
    """At least one of the two. Of several rules files, the one that the service would take."""
    if not (settings.reference or settings.rules):
        raise OffscriptError("Say what to check against with --reference FILE, --rules FILE or both.")
    given = [
        rules_in(read_text(path), str(path), partial(load_encoder, settings.encoder))
        for path in settings.rules
    ]
    reference = one_reference(settings) if settings.reference else None
    if len(given) < 2:
        return reference, next(iter(given), None)
    by_workflow = {rules.workflow: rules for rules in given}
    if (
        rules := by_workflow.get(workflow or (reference.name if reference else None)) or by_workflow.get(None)
    ) is None:
        raise OffscriptError(
            f"Choose among the rules with --workflow, one of {sorted(map(str, by_workflow))}."
        )
    return reference, rules


def note_typos(report: Mapping[str, Any]) -> None:
    for rule in report.get("rules", ()):
        for unseen in rule["never_occurs"]:
            hint = f"Did you mean {unseen['did_you_mean']}?" if unseen["did_you_mean"] else "Is it a typo?"
            note(
                f"The rule {rule['rule']} names {unseen['step']}, which never occurs. {hint}", style="yellow"
            )


def say_rules(report: Mapping[str, Any]) -> None:
    over, size = (
        sum(rule["exceeded"] for rule in report["rules"]),
        plural(report["conversations"], "conversation"),
    )
    if over:
        say(
            f"{over} of {plural(len(report['rules']), 'rule')} broken more than tolerated in {size}.",
            style="bold red",
        )
    else:
        say(f"No rule is broken more than tolerated in {size}.", style="bold green")
    for rule in sorted(report["rules"], key=lambda rule: not rule["exceeded"]):
        if rule["conversations"]:
            share = f"{rule['share']:.1%}, tolerates {100 * rule['tolerate']:g}%"
            broken = f"  {rule['rule']}: broken in {plural(rule['conversations'], 'conversation')} ({share})"
            say(broken, style="red" if rule["exceeded"] else None)
            say(f"    {rule['description']}", style="dim")
        own = [found for found in report["violations"] if found["rule"] == rule["rule"]]
        for found in own[: EXAMPLES_SHOWN * rule["exceeded"]]:
            say(f"    {found['conversation_id']}, turn {found['turn']}")
        if rule["exceeded"] and len(own) > EXAMPLES_SHOWN:
            say(f"    and {len(own) - EXAMPLES_SHOWN:,} more; --json lists them all", style="dim")
