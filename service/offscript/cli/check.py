"""`check`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from offscript.cli import console, options
from offscript.cli.explanation import say_verdict
from offscript.cli.inputs import conversations_in, of_one_workflow
from offscript.drift.departure import departure
from offscript.encoding.loading import load_encoder
from offscript.references.files import load_reference
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import mask_turns

_EXIT_STATUS = {"drift": console.DRIFT, "too_little_data": console.TOO_LITTLE_DATA}


def check(
    files: options.Files,
    reference: Annotated[Path | None, Option(help="The reference file.")] = None,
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
    if len(settings.reference) != 1:
        raise OffscriptError("Say which reference to check against with --reference FILE.")
    model = None if settings.encoder is None else load_encoder(settings.encoder)
    loaded = load_reference(settings.reference[0], encoder=model)
    conversations = of_one_workflow(conversations_in(files, settings.mapping), workflow)
    scores = loaded.score(conversations, false_alarm_rate=settings.conversation_false_alarm_rate)
    verdict = loaded._fit.window_test.compare(scores, settings.strictness)
    worst = [
        departure(
            conversations[i].conversation_id, mask_turns(conversations[i].turns), scores[i], loaded.steps
        )
        for i in verdict.worst
    ]
    result = {"workflow": loaded.name, **verdict.as_json(), "worst": worst}
    if as_json:
        print(json.dumps(result))
    else:
        say_verdict(result)
    raise Exit(_EXIT_STATUS.get(verdict.status, console.NO_DRIFT))
