"""`check`."""

import json

from typer import Exit

from offscript.cli import console, options
from offscript.cli.explanation import say_verdict
from offscript.cli.inputs import conversations_in, of_one_workflow, one_reference
from offscript.drift.explanation import departure
from offscript.settings import load_settings
from offscript_consumers.masking import mask_turns

_EXIT_STATUS = {"drift": console.DRIFT, "too_little_data": console.TOO_LITTLE_DATA}


def check(
    files: options.Files,
    reference: options.ReferenceFile = None,
    as_json: options.AsJson = False,
    workflow: options.Workflow = None,
    threshold: options.Threshold = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
) -> None:
    """Test conversations as one window. Exits 0 for no drift, 1 drift, 2 error, 3 too little data."""
    settings = load_settings(
        config, reference=reference and [reference], threshold=threshold, encoder=encoder
    )
    loaded = one_reference(settings)
    conversations = of_one_workflow(conversations_in(files, settings.mapping), workflow)
    scores = loaded.score(conversations, false_alarm_rate=settings.conversation_false_alarm_rate)
    verdict = loaded.window_test.compare(scores, settings.strictness)
    result = {"workflow": loaded.name, **verdict.as_json()}
    result["worst"] = [
        departure(
            conversations[i].conversation_id,
            mask_turns(conversations[i].turns),
            scores[i],
            loaded.steps,
        )
        for i in verdict.worst
    ]
    result["affected"] = [
        {"conversation_id": conversations[i].conversation_id, "turn": turn} for i, turn in verdict.affected
    ]
    if as_json:
        print(json.dumps(result))
    else:
        say_verdict(result)
    raise Exit(_EXIT_STATUS.get(verdict.status, console.NO_DRIFT))
