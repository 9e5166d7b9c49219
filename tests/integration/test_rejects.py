"""Rejects, grouped by their cause."""

import json
import re

from offscript.operations import rejects
from tests.support.offscript import invoke


def turn(**fields):
    return {"conversation_id": "c", "role": "user", "text": "Hello", **fields}


def test_records_with_one_cause_are_one_group_whatever_their_values(rig, database_url):
    rig.post([turn(timestamp=f"the {n}th of 'never'") for n in range(7)] + [turn(role="boss")] * 2)
    rig.post([turn(role="clerk")])
    rig.http.post("/v1/events", content=b'{"a": \n{"text": "cut\n{"b" 1}\n')

    def listed(*arguments):
        return json.loads(invoke("rejects", "list", "--json", *arguments, database=database_url).stdout)

    groups = listed()["groups"]
    assert [(group["reason"], group["count"]) for group in groups] == [
        ("invalid_field", 7),
        ("malformed", 3),
        ("unknown_role", 2),
        ("unknown_role", 1),
    ]
    rows = listed("--group", groups[2]["group"])["rejects"]
    assert ["boss" in row["detail"] for row in rows] == [True, True]
    assert rig.http.get("/?view=rejects&group=gone").status_code == 404


def test_a_reason_s_rarest_causes_share_a_group_and_none_is_lost(rig, monkeypatch):
    monkeypatch.setattr(rejects, "MOST_GROUPS_OF_A_REASON", 1)
    rig.post([turn(role=role) for role in ("boss", "boss", "boss", "clerk", "temp")])
    largest, rest = rig.parts.rejects.listed(0).groups
    rows = rig.parts.rejects.listed(10, group=rest.group).rejects
    assert (largest.count, rest.count, rest.is_mixed) == (3, 2, True)
    assert [json.loads(row.excerpt)["role"] for row in rows] == ["temp", "clerk"]


def test_parts_that_are_not_understood_reach_the_metrics_and_the_page(rig):
    def said(*kinds):
        return {
            "conversation_id": "c",
            "role": "user",
            "content": ["Hi", *({"type": kind} for kind in kinds)],
        }

    assert "unknown-parts" not in rig.http.get("/?view=rejects").text
    rig.post([said("hologram", "<b>")])
    for _ in range(2):
        rig.deliver(0, [said("hologram"), *(said(f"kind{n}") for n in range(40))])
    counts = [rig.metric("parts_unknown_total", type=kind) for kind in ("hologram", "other")]
    assert counts == [2, 11]
    assert rig.http.get("/metrics").text.count("parts_unknown_total{") == 32
    assert re.search(r'hologram</code></td>\s*<td data-label="Parts">2<', rig.http.get("/?view=rejects").text)
