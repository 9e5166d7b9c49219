"""Distances between dialogues, and between sets of them."""

from typing import Literal, get_args

from offscript.encoding.encoder import Encoder
from offscript.encoding.loading import EXACT_ENCODER, exact, load_encoder
from offscript.references.embedding import ConversationLike, Log, checked, embed
from offscript.similarity import dialfork
from offscript.similarity.sketch import Sketches
from offscript_consumers.errors import OffscriptError
from offscript_consumers.masking import masked

Method = Literal["procedural", "published"]


def flow_score(
    a: ConversationLike, b: ConversationLike, *, encoder: Encoder | None = None, method: Method = "procedural"
) -> float:
    """The distance between two dialogues: 0 when they unfold alike, and at most 1.

    "procedural" compares what the agent did, the order of the turns and its manner. "published" is DialFork's
    FlowScore, at full precision.
    """
    if method not in get_args(Method):
        raise OffscriptError(f"The method must be procedural or published, not {method!r}.")
    pair = masked(checked([a, b]))
    if not all(conversation.turns for conversation in pair):
        raise OffscriptError("A conversation without turns has no distance to another.")
    if method == "published":
        return dialfork.flow_score(*embed(pair, exact(encoder or load_encoder(EXACT_ENCODER))))
    first, second = map(Sketches.of, embed(pair, encoder or load_encoder()))
    return float(first.distances(second)[0])


def published_flowkl(
    reference_conversations: Log, other_conversations: Log, *, encoder: Encoder | None = None
) -> float:
    """FlowKL with DialFork's settings, on unmasked text and at full precision. It has no threshold."""
    given = (reference_conversations, other_conversations)
    sets = [[c for c in checked(conversations) if c.turns] for conversations in given]
    if min(map(len, sets)) < 2:
        raise OffscriptError("The published FlowKL needs at least two conversations with turns in each set.")
    model = exact(encoder or load_encoder(EXACT_ENCODER))
    reference, other = (embed(conversations, model) for conversations in sets)
    flow = dialfork.PublishedFlow(reference)
    return flow.flowkl([flow.likelihood(dialogue) for dialogue in other])
