"""Expected values come from sdialog 0.5.3, the library of DialFork's authors, with all-MiniLM-L6-v2."""

import json

import pytest

import offscript
from tests.support.processes import ROOT


def read(name):
    lines = (ROOT / "reference_sets/clinic_appointment" / name).read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("healthy", 4.259221019690062),
        ("WIC", 5.965708844772913),
        ("SSPC", 6.638205444982798),
        ("GR", 6.136774846912923),
        ("CSC", 4.30387247699886),
    ],
)
def test_published_flowkl_matches_the_authors_library(kind, expected, encoder):
    correct = read("conformant.jsonl")
    other = correct[60:] if kind == "healthy" else [f for f in read("forks.jsonl") if f["type"] == kind]
    assert offscript.published_flowkl(correct[:60], other, encoder=encoder) == pytest.approx(
        expected, rel=1e-3
    )
