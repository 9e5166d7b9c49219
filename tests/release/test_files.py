"""A release's reference, config and rules files, read by today's code."""

import json
import os
import zipfile

import pytest

import offscript
from offscript.settings import load_settings
from offscript.starters import starter_set
from tests.release.installation import HOTEL, LEAKY, WITH_RULES, WORKFLOW, record_of
from tests.release.surface import hotel_log, plain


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


@pytest.mark.parametrize("release", WITH_RULES, ids=lambda folder: folder.name)
def test_rules_file_finds_the_violations_that_it_did(release):
    rules, then = offscript.load_rules(release / "rules.yaml"), record_of(release, "sqlite")
    log = [c for prefix in ("healthy", "unchecked", "broken") for c in hotel_log(then, prefix)]
    assert rules.workflow == HOTEL
    assert {(v.conversation_id, v.turn, v.rule) for v in rules.check(log)} == {
        (v["conversation_id"], v["turn"], v["rule"]) for v in then["violations"]
    }


@pytest.mark.parametrize("release", WITH_RULES, ids=lambda folder: folder.name)
def test_reference_with_tools_passes_healthy_dialogues_and_finds_a_lost_step(release):
    reference = offscript.load_reference(release / "account.reference")
    stored = record_of(release, "sqlite")["leaks"]["conversations"]

    def verdict(prefix):
        log = [{"turns": c["turns"]} for name, c in stored.items() if name.startswith(f"account-{prefix}-")]
        return reference.compare(reference.score(log))

    assert reference.name == LEAKY
    assert not verdict("healthy").drifted
    assert verdict("unconfirmed").drifted


def test_a_reference_file_loses_its_secrets_and_its_customers_names_when_it_is_opened(tmp_path):
    release = WITH_RULES[0]
    then, reference = record_of(release, "sqlite"), offscript.load_reference(release / "account.reference")
    offscript.save_reference(reference, tmp_path / "saved")
    stored = [
        zipfile.Path(f, "dialogues.jsonl").read_text()
        for f in (release / "account.reference", tmp_path / "saved")
    ]
    assert [any(secret in text for secret in then["secrets"]) for text in stored] == [True, False]
    assert len(reference.steps) == len(then["leaks"]["steps"])
    assert [word for word in then["personal"] if word in " ".join(reference.steps)] == []
