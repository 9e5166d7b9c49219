"""`check`."""

import json
from collections.abc import Sequence
from typing import Any

from typer import Exit

from offscript.cli import console, options
from offscript.cli.explanation import say_verdict
from offscript.cli.inputs import describe_paths, of_one_workflow, records_in, report
from offscript.cli.rule_report import note_typos, reference_and_rules, say_rules
from offscript.drift.explanation import departure
from offscript.references.reference import Reference
from offscript.references.routing import taken_by
from offscript.rules.report import rules_report
from offscript.settings import Settings, load_settings
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.reading import Account, read_conversations
from offscript_consumers.whole_masking import masked

_EXIT_STATUS = {"drift": console.DRIFT, "too_little_data": console.TOO_LITTLE_DATA}


def check(
    files: options.Files,
    reference: options.ReferenceFile = None,
    rules: options.RulesFile = None,
    as_json: options.AsJson = False,
    workflow: options.Workflow = None,
    threshold: options.Threshold = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Test conversations as one window. Exits 0, 1 for drift or a broken rule, 2 error, 3 too few."""
    given = {"reference": reference and [reference], "rules": rules and [rules]}
    settings = load_settings(config, encoding=encoding, threshold=threshold, encoder=encoder, **given)
    loaded, declared = reference_and_rules(settings, workflow)
    account = Account()
    whole = list(read_conversations(records_in(files, settings.mapping), settings.mapping, account))
    held = [timed.conversation for timed in account.held.values() if declared is not None]
    report(account, describe_paths(files), anything_read=bool(whole or held))
    log = of_one_workflow(whole + held, workflow)
    result = {} if loaded is None else _verdict(loaded, [c for c in log if not account.is_held(c)], settings)
    if declared is not None:
        if declared.workflow is not None:
            log = [c for c, is_its in zip(log, taken_by(declared.workflow, log), strict=True) if is_its]
        if not log:
            raise OffscriptError(
                f"The rules are for the workflow {declared.workflow!r}, and no conversation is."
            )
        result = {"conversations": len(log), **result, **rules_report(declared, log, declared.outcomes(log))}
        note_typos(result)
    if as_json:
        print(json.dumps(result))
    else:
        if loaded is not None:
            say_verdict(result)
        if declared is not None:
            say_rules(result | {"conversations": len(log)})
    is_broken = any(rule["exceeded"] for rule in result.get("rules", ()))
    raise Exit(console.DRIFT if is_broken else _EXIT_STATUS.get(result.get("status", ""), console.NO_DRIFT))


def _verdict(reference: Reference, log: Sequence[Conversation], settings: Settings) -> dict[str, Any]:
    scores = reference.score(log, false_alarm_rate=settings.conversation_false_alarm_rate)
    verdict = reference.window_test.compare(scores, settings.strictness)
    return {
        "workflow": reference.name,
        **verdict.as_json(),
        "worst": [
            departure(log[i].conversation_id, masked([log[i]])[0].turns, scores[i], reference.steps)
            for i in verdict.worst
        ],
        "affected": [
            {"conversation_id": log[i].conversation_id, "turn": turn} for i, turn in verdict.affected
        ],
    }
