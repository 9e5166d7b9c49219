"""Find the stored conversations, and the reference dialogue, that unfolded most like a given one."""

from dataclasses import field, replace

import numpy as np

from offscript.detector import Dialogue, flagged_turn
from offscript.encoding.encoder import INT8
from offscript.operations.conversations import conversation_view
from offscript.pipeline.context import Context
from offscript.references.archive import DELETED
from offscript.references.distances import Method
from offscript.references.embedding import embed
from offscript.references.reference import Reference
from offscript.similarity import dialfork
from offscript.similarity.alignment import pair_turns
from offscript.similarity.sketch import Sketches
from offscript.store import browsing, scores
from offscript.store.queries import Id
from offscript.store.versions import references
from offscript.views import HIDDEN, INLINE, View
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

# A search reads every sketch, so this bounds its time.
MOST_SEARCHED = 500_000
# The published FlowScore needs each turn embedded again, so it ranks only this many of the nearest.
SHORTLIST = 100


class _Query(View):
    reference: int
    sketch: Sketches
    # None where the conversation's text was not kept.
    dialogue: Dialogue | None
    # The number of the stored conversation, which is not its own neighbour.
    stored: int | None = None


class Neighbour(View):
    conversation_id: str
    distance: float
    agent_version: str | None
    finished_at: float
    logged_at: float | None
    surprise: float
    off_track_turn: int | None
    flagged_turn: int | None
    id: int = field(metadata=HIDDEN)


class NumberedTurn(View):
    turn: int
    said: Turn = field(metadata=INLINE)


class Pair(View):
    own: NumberedTurn | None
    reference: NumberedTurn | None
    similarity: float | None


class NearestDialogue(View):
    conversation_id: str
    distance: float
    # None where the conversation's text was not kept.
    alignment: list[Pair] | None


class Similar(View):
    workflow: str
    method: Method
    searched: int
    similar: list[Neighbour]
    nearest_reference: NearestDialogue


class Search(Context):
    def like(self, conversation: Conversation, limit: int, method: Method, stored: Id = None) -> Similar:
        if not conversation.turns:
            raise OffscriptError("A conversation without turns is like no other.")
        number = self.catalog.number_for(conversation)
        (dialogue,) = embed(masked([conversation]), self.catalog.get(number).encoder)
        return self._answer(_Query(number, Sketches.of(dialogue), dialogue, stored), limit, method)

    def like_stored(self, name: str, limit: int, method: Method, visit: int | None = None) -> Similar:
        with self.database.read() as connection:
            (row,) = browsing.numbered(connection, [number := browsing.number_of(connection, name, visit)])
            found = conversation_view(connection, row).conversation
            sketch = scores.sketch_of(connection, number)
        if row.has_text or sketch is None:
            return self.like(replace(found, workflow=row.workflow or found.workflow), limit, method, number)
        return self._answer(_Query(sketch[0], Sketches.unpacked(sketch[1]), None, number), limit, method)

    def _answer(self, query: _Query, limit: int, method: Method) -> Similar:
        reference = self.catalog.get(query.reference)
        if method == "published" and query.dialogue is None:
            raise OffscriptError("The published FlowScore needs text, and this conversation's was not kept.")
        nearest, searched = self._nearest(query, limit if method == "procedural" else max(limit, SHORTLIST))
        with self.database.read() as connection:
            stored = [row for row in browsing.numbered(connection, nearest) if row.score is not None]
        if method == "published" and query.dialogue is not None:
            stored = [row for row in stored if row.has_text]
            others = masked(Conversation.from_json(row.assembled) for row in stored)
            found = _flow_scores(reference, query.dialogue, [other.turns for other in others])
            nearest = dict(zip((row.id for row in stored), found, strict=True))
        similar = []
        for row in sorted(stored, key=lambda row: (nearest[row.id], -row.id))[:limit]:
            figures = {"distance": nearest[row.id], "flagged_turn": flagged_turn(row.score)}
            similar.append(Neighbour.of(row, row.score, **figures))
        return Similar(reference.name, method, searched, similar, _nearest_dialogue(reference, query, method))

    def _nearest(self, query: _Query, count: int) -> tuple[dict[int, float], int]:
        best, searched = dict[int, float](), 0
        with self.database.read() as connection:
            # The workflow's versions that use the same model, in either precision.
            version = references.get(connection, query.reference)
            model = version.encoder.removesuffix(INT8)
            alike = references.listed(connection, workflow=version.workflow)
            comparable = [other.id for other in alike if other.encoder.removesuffix(INT8) == model]
            for numbers, packed in scores.latest_sketches(connection, comparable):
                distances = Sketches.unpacked(packed).distances(query.sketch)
                nearest = np.argsort(distances, kind="stable")[: count + 1]
                best |= {numbers[place]: float(distances[place]) for place in nearest}
                if (searched := searched + len(numbers)) >= MOST_SEARCHED:
                    break
        ranked = sorted((n for n in best if n != query.stored), key=best.__getitem__)
        return {number: best[number] for number in ranked[:count]}, searched


def _flow_scores(reference: Reference, own: Dialogue, others: list[tuple[Turn, ...]]) -> list[float]:
    log = [Conversation("", turns) for turns in (own.turns, *others)]
    first, *rest = embed(log, reference.encoder, in_full=True)
    return [dialfork.flow_score(first, other) for other in rest]


def _nearest_dialogue(reference: Reference, query: _Query, method: Method) -> NearestDialogue:
    exemplars, own = reference.detector.exemplars, query.dialogue
    distances = reference.sketches.distances(query.sketch)
    if method == "published" and own is not None:
        distances = np.array(_flow_scores(reference, own, [exemplar.turns for exemplar in exemplars]))
    positions = reference.detector.kept[: len(exemplars)].tolist()
    is_deleted = [reference.conversations[kept].conversation_id == DELETED for kept in positions]
    other = exemplars[index := int(np.where(is_deleted, np.inf, distances).argmin())]

    def turn(dialogue: Dialogue, place: int | None) -> NumberedTurn | None:
        return None if place is None else NumberedTurn(place, dialogue.turns[place])

    pairs = None
    if own is not None:
        pairs = [Pair(turn(own, p.own), turn(other, p.other), p.similarity) for p in pair_turns(own, other)]
    name = reference.conversations[positions[index]].conversation_id
    return NearestDialogue(name, float(distances[index]), pairs)
