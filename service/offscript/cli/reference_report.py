"""A reference's quality in words."""

from offscript.cli.console import say
from offscript.cli.explanation import say_departure
from offscript.references.quality import QualityReport

RULES_SHOWN = 15


def say_quality(report: QualityReport, window: int) -> None:
    say()
    say(f"It learned {len(report.steps)} steps.", style="bold")
    say("  dialogues  loss seen from  step")
    for step in report.steps:
        loss = "-" if step.loss_detected_from is None else f"{step.loss_detected_from:.0%}"
        say(f"  {step.share:9.0%}  {loss:>14}  {'tool ' if step.is_tool else ''}{step.name}")
    say()
    if report.rules:
        say(f"It learned {len(report.rules)} rules on tools. The best kept:", style="bold")
        for words, support, exceptions in report.rules[:RULES_SHOWN]:
            say(f"  {f'{support - exceptions} of {support}':>12}  {words}")
        say()
    say(f"What it can detect in windows of {window}:", style="bold")
    say('  A step that is skipped in the share of conversations under "loss seen from".')
    if report.disorder_detected_from is None:
        say("  Steps out of order are beyond it: these dialogues share too little order.", style="yellow")
    else:
        say(f"  Steps out of order in {report.disorder_detected_from:.0%} of conversations.")
    say()
    if not report.odd_dialogues:
        say("No dialogue looks unlike the rest.")
        return
    say("These dialogues look unlike the rest. Remove any that are wrong, and build again.", style="bold")
    if report.set_aside:
        say(f"  Set aside already, and not learned from: the first {report.set_aside}.")
    for dialogue in report.odd_dialogues:
        say_departure(dialogue, indent="  ")
