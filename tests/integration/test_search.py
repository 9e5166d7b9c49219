from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offscript
from offscript import Turn
from offscript.detector import Dialogue
from offscript.similarity.alignment import pair_turns
from offscript.store import scores
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, without_exchange


@pytest.mark.parametrize("method", ["procedural", "published"])
def test_a_distance_is_symmetric_and_zero_to_itself(method, clinic):
    a, b = clinic.healthy[0], clinic.forked[0]
    assert offscript.flow_score(a, a, method=method) == pytest.approx(0, abs=1e-5)
    assert 0 < offscript.flow_score(a, b, method=method) < 1
    assert offscript.flow_score(a, b, method=method) == pytest.approx(
        offscript.flow_score(b, a, method=method), abs=1e-5
    )


def test_the_published_flow_score_is_the_paper_s_formula(clinic):
    a, b = clinic.healthy[0], clinic.forked[0]
    encode = offscript.load_encoder("all-MiniLM-L6-v2").encode
    rows, columns = (encode([turn.text for turn in c.turns]) for c in (a, b))
    recall = np.mean([max(row @ column for column in columns) for row in rows])
    precision = np.mean([max(row @ column for row in rows) for column in columns])
    assert offscript.flow_score(a, b, method="published") == pytest.approx(
        1 - 2 / (1 / precision + 1 / recall), abs=1e-6
    )


def test_only_the_procedural_distance_sees_order(clinic):
    backwards = replace(one := clinic.healthy[0], turns=one.turns[::-1])
    assert offscript.flow_score(one, backwards, method="published") == pytest.approx(0, abs=1e-5)
    one_swap = replace(one, turns=one.turns[:2] + one.turns[4:6] + one.turns[2:4] + one.turns[6:])
    assert offscript.flow_score(one, backwards) > offscript.flow_score(one, one_swap) > 1e-3


def test_a_search_gives_the_exhaustive_answer(rig, clinic, monkeypatch):
    monkeypatch.setattr(scores, "SKETCHES_PER_READ", 16)
    stored = renamed(clinic.forked[:50], "c")
    rig.run(stored)
    for method in ("procedural", "published"):
        exhaustive = {
            c.conversation_id: offscript.flow_score(stored[0], c, method=method) for c in stored[1:]
        }
        found = rig.http.get(
            "/v1/similar", params={"conversation_id": "c-0", "limit": 5, "method": method}
        ).json()
        assert found["searched"] == 50
        assert [other["distance"] for other in found["similar"]] == pytest.approx(
            sorted(exhaustive.values())[:5], abs=0.01
        )
        for other in found["similar"]:
            assert other["distance"] == pytest.approx(exhaustive[other["conversation_id"]], abs=0.01)
    assert rig.http.get("/v1/similar?conversation_id=nobody").status_code == 404


@on_sqlite
def test_the_nearest_reference_dialogue_is_aligned_and_shows_the_gap(rig, clinic):
    source = next(c for c in clinic.reference if sum("birth" in turn.text for turn in c.turns) == 1)
    nearest = rig.http.post("/v1/similar", json=without_exchange(source, "birth").as_json()).json()[
        "nearest_reference"
    ]
    assert nearest["conversation_id"] == source.conversation_id
    asked, _ = (pair["reference"]["text"] for pair in nearest["alignment"] if pair["own"] is None)
    assert "birth" in asked


turns = st.lists(
    st.tuples(st.sampled_from(["user", "agent", "tool_call"]), st.integers(0, 3)), min_size=1, max_size=8
)


@given(turns, turns)
def test_an_alignment_holds_every_turn_once_and_in_order(first, second):
    a, b = (
        Dialogue(tuple(Turn(role, "") for role, _ in own), np.eye(4)[[n for _, n in own]])
        for own in (first, second)
    )
    pairs = pair_turns(a, b)
    assert [p.own for p in pairs if p.own is not None] == list(range(len(first)))
    assert [p.other for p in pairs if p.other is not None] == list(range(len(second)))
    assert all(first[p.own] == second[p.other] for p in pairs if p.similarity is not None)
    assert all(p.own == p.other for p in pair_turns(a, a))
