"""Which reference a conversation takes. Content never decides, since it would misroute the worst traffic."""

from collections.abc import Collection, Sequence

from offscript_consumers.conversation import Conversation


def route(conversation: Conversation, references: Collection[str], default: str | None) -> str | None:
    """The one that its workflow names. Without a workflow, the one that its agent names, else the default."""
    name = conversation.workflow
    if name is None:
        name = conversation.agent if conversation.agent in references else default
    return name if name in references else None


def default_among(references: Collection[str], configured: str | None) -> str | None:
    return configured or (next(iter(references)) if len(references) == 1 else None)


def taken_by(name: str, log: Sequence[Conversation], configured: str | None = None) -> list[bool]:
    """Which of a log's conversations a service would give to this reference.

    Its other references are not known here. Where the log has an agent of this name, each agent is taken
    to have its own.
    """
    agents = {c.agent for c in log if c.agent is not None}
    references = agents if name in agents else {name}
    default = default_among(references, configured)
    return [route(conversation, references, default) == name for conversation in log]
