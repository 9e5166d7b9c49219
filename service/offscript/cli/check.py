"""`check`."""

from functools import partial

from typer import Exit

from offscript import views
from offscript.cli import console, options
from offscript.cli.explanation import note_typos, say_rules, say_verdict
from offscript.cli.inputs import describe_paths, of_one_workflow, one_reference, records_in, report
from offscript.encoding.loading import load_encoder
from offscript.operations import backtest
from offscript.references.reference import Reference
from offscript.references.routing import taken_by
from offscript.rules.declared import Rules
from offscript.rules.files import read_text, rules_in
from offscript.settings import Settings, load_settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.reading import Account, read_conversations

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
    judged = loaded and backtest.check(loaded, [c for c in log if not account.is_held(c)], settings)
    broken = None
    if declared is not None:
        if declared.workflow is not None:
            log = [c for c, is_its in zip(log, taken_by(declared.workflow, log), strict=True) if is_its]
        if not log:
            raise OffscriptError(
                f"The rules are for the workflow {declared.workflow!r}, and no conversation is."
            )
        note_typos(broken := backtest.report_on(declared, log, declared.outcomes(log)))
    if as_json:
        console.say_json(views.merged(broken, loaded and {"workflow": loaded.name}, judged))
    if judged and not as_json:
        say_verdict(judged.verdict, judged.worst)
    if broken and not as_json:
        say_rules(broken)
    if broken and any(rule.exceeded for rule in broken.rules):
        raise Exit(console.DRIFT)
    raise Exit(_EXIT_STATUS.get(judged.verdict.status if judged else "", console.NO_DRIFT))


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
    by_workflow, name = {rules.workflow: rules for rules in given}, reference.name if reference else None
    if (rules := by_workflow.get(workflow or name) or by_workflow.get(None)) is None:
        raise OffscriptError(
            f"Choose among the rules with --workflow, one of {sorted(map(str, by_workflow))}."
        )
    return reference, rules
