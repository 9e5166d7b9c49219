"""Find the stored conversations, and the reference dialogue, that unfolded most like a given one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from offscript.detector import Dialogue
from offscript.references.distances import Method
from offscript.references.embedding import embed
from offscript.references.redaction import DELETED
from offscript.references.reference import Reference
from offscript.similarity import dialfork
from offscript.similarity.alignment import pair_turns
from offscript.similarity.sketch import Sketches
from offscript.store import log_times, references, reports, sketches
from offscript.store.database import Database
from offscript.store.reference_cache import ReferenceCache
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.errors import OffscriptError
from offscript_consumers.whole_masking import masked

# A search reads every sketch, so this bounds its time.
MOST_SEARCHED = 500_000
# The published FlowScore needs each turn embedded again, so it ranks only this many of the nearest.
SHORTLIST = 100


@dataclass(frozen=True)
class _Query:
    reference: int
    sketch: Sketches
    # None where its text was not kept.
    dialogue: Dialogue | None
    # The number of the stored conversation, which is not its own neighbour.
    stored: int | None = None


def flagged_turn(score: Mapping[str, Any]) -> int | None:
    """The first turn that went wrong, if one did. The evidence may pass its limit only at a later one."""
    has_finding = score.get("finding") or score.get("findings")
    return score.get("worst_turn") if has_finding or score.get("off_track_turn") is not None else None


class Search:
    def __init__(self, database: Database, cache: ReferenceCache) -> None:
        self._database, self._cache = database, cache

    def like(self, conversation: Conversation, limit: int, method: Method) -> dict[str, Any]:
        return self._answer(self._query(conversation), limit, method)

    def like_stored(self, name: str, limit: int, method: Method) -> dict[str, Any]:
        with self._database.read() as connection:
            number = reports.number_of(connection, name)
            found, signed = reports.conversation_at(connection, number), sketches.of(connection, number)
        if found["text_kept"] or signed is None:
            query = self._query(_conversation(found), number)
        else:
            query = _Query(signed[0], Sketches.unpacked(signed[1]), None, number)
        return self._answer(query, limit, method)

    def _query(self, conversation: Conversation, stored: int | None = None) -> _Query:
        if not conversation.turns:
            raise OffscriptError("A conversation without turns is like no other.")
        number = self._cache.number_for(conversation)
        (dialogue,) = embed(masked([conversation]), self._cache.get(number).encoder)
        return _Query(number, Sketches.of(dialogue), dialogue, stored)

    def _answer(self, query: _Query, limit: int, method: Method) -> dict[str, Any]:
        reference = self._cache.get(query.reference)
        if method == "published" and query.dialogue is None:
            raise OffscriptError("The published FlowScore needs text, and this conversation's was not kept.")
        nearest, searched = self._nearest(query, limit if method == "procedural" else max(limit, SHORTLIST))
        with self._database.read() as connection:
            stored = sketches.neighbours(connection, list(nearest))
        if method == "published" and query.dialogue is not None:
            stored = [row for row in stored if row.has_text]
            others = embed(masked(Conversation.from_json(row.assembled) for row in stored), reference.encoder)
            nearest = {
                row.id: dialfork.flow_score(query.dialogue, d) for row, d in zip(stored, others, strict=True)
            }
        stored = sorted(stored, key=lambda row: (nearest[row.id], -row.id))[:limit]
        with self._database.read() as connection:
            logged = {row.id: log_times.of_conversation(connection, row.id) for row in stored}
        similar = [
            {
                "conversation_id": row.assembled["conversation_id"],
                "distance": nearest[row.id],
                "agent_version": row.agent_version,
                "finished_at": row.finished_at,
                "surprise": row.score["surprise"],
                "off_track_turn": row.score["off_track_turn"],
                "flagged_turn": flagged_turn(row.score),
                "logged_at": logged[row.id],
            }
            for row in stored
        ]
        return {
            "workflow": reference.name,
            "method": method,
            "searched": searched,
            "similar": similar,
            "nearest_reference": _nearest_dialogue(reference, query, method),
        }

    def _nearest(self, query: _Query, count: int) -> tuple[dict[int, float], int]:
        best: dict[int, float] = {}
        searched = 0
        with self._database.read() as connection:
            for numbers, packed in sketches.latest(
                connection, references.comparable(connection, query.reference)
            ):
                distances = Sketches.unpacked(packed).distances(query.sketch)
                best |= {
                    numbers[i]: float(distances[i]) for i in np.argsort(distances, kind="stable")[: count + 1]
                }
                if (searched := searched + len(numbers)) >= MOST_SEARCHED:
                    break
        ranked = sorted((n for n in best if n != query.stored), key=best.__getitem__)
        return {number: best[number] for number in ranked[:count]}, searched


def _nearest_dialogue(reference: Reference, query: _Query, method: Method) -> dict[str, Any]:
    corpus, own = reference.corpus, query.dialogue
    distances = corpus.sketches.distances(query.sketch)
    if method == "published" and own is not None:
        distances = np.array([dialfork.flow_score(own, exemplar) for exemplar in corpus.dialogues])
    positions = reference.detector.kept[: len(corpus.dialogues)].tolist()
    is_deleted = [reference.conversations[kept].conversation_id == DELETED for kept in positions]
    other = corpus.dialogues[index := int(np.where(is_deleted, np.inf, distances).argmin())]

    def turn(dialogue: Dialogue, place: int | None) -> dict[str, Any] | None:
        return None if place is None else {"turn": place, **dialogue.turns[place].as_json()}

    return {
        "conversation_id": reference.conversations[positions[index]].conversation_id,
        "distance": float(distances[index]),
        # None where the conversation's text was not kept.
        "alignment": own
        and [
            {"own": turn(own, pair.own), "reference": turn(other, pair.other), "similarity": pair.similarity}
            for pair in pair_turns(own, other)
        ],
    }


def _conversation(found: dict[str, Any]) -> Conversation:
    turns = tuple(Turn(**turn) for turn in found["turns"])
    handed_to = tuple(found.get("handed_to", ()))
    return Conversation("", turns, found.get("workflow"), agent=found.get("agent"), handed_to=handed_to)
