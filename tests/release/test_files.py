"""A release's reference file and config file, read by today's code."""

import json
import os

import offscript
from offscript.settings import load_settings
from offscript.starters import starter_set
from tests.release.installation import WORKFLOW
from tests.release.surface import plain


def test_reference_passes_healthy_dialogues_and_calls_forks_drift(release):
    reference, starters = offscript.load_reference(release / "clinic.reference"), starter_set(WORKFLOW)
    assert reference.name == WORKFLOW
    assert reference.compare(reference.score(starters.healthy)).status == "ok"
    assert reference.compare(reference.score(starters.forked[:40])).status == "drift"


def test_config_file_sets_what_it_did(release, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OFFSCRIPT_")]:
        monkeypatch.delenv(name)
    then = json.loads((release / "config.json").read_text())
    now = plain(dict(load_settings(release / "config.yaml")))
    assert {name: now.get(name) for name in then} == then
