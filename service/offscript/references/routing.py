"""Which reference a conversation takes. Content never decides, since it would misroute the worst traffic."""

from collections.abc import Collection, Sequence

from offscript_consumers.conversation import Conversation


def route(conversation: Conversation, references: Collection[str], default: str | None) -> str | None:
    """The reference named by the conversation's workflow, or else by its agent, or by a handoff.

    Only a conversation without a workflow may take the default.
    """
    names = [conversation.workflow or conversation.agent, *conversation.handed_to]
    if conversation.workflow is None:
        names.append(default)
    return next((name for name in names if name in references), None)


def default_among(references: Collection[str], configured: str | None) -> str | None:
    return configured or (next(iter(references)) if len(references) == 1 else None)


def taken_by(name: str, log: Sequence[Conversation], configured: str | None = None) -> list[bool]:
    """Which of a log's conversations a service would give to this reference.

    The service's other references are not known here. If the log has an agent of this name, every agent is
    assumed to have a reference.
    """
    agents = {agent for c in log for agent in (c.agent, *c.handed_to) if agent is not None}
    references = agents if name in agents else {name}
    default = default_among(references, configured)
    return [route(conversation, references, default) == name for conversation in log]
