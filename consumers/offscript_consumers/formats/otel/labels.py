"""The conversation's id, its labels and its metadata, in each instrumentation's attributes."""

from dataclasses import replace

from offscript_consumers.conversation import MODEL, TRACE_ID, Metadata
from offscript_consumers.events import Event
from offscript_consumers.formats.fields import Json, first, read_name
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.metadata import read_metadata

_ASSOCIATION = "traceloop.association.properties."
_VERCEL = "ai.telemetry.metadata."
_ID_NAMES = ("session_id", "conversation_id", "thread_id", "chat_id")
_ID_ATTRIBUTES = (
    "gen_ai.conversation.id",
    "session.id",
    *(prefix + name for prefix in (_ASSOCIATION, "langsmith.metadata.", _VERCEL) for name in _ID_NAMES),
    *(_VERCEL + name.replace("_id", "Id") for name in _ID_NAMES),
    "langfuse.session.id",
    "gcp.vertex.agent.session_id",
)
_METADATA_ATTRIBUTES = {
    MODEL: (
        "gen_ai.response.model",
        "gen_ai.request.model",
        "llm.model_name",
        "langfuse.observation.model.name",
    ),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider"),
    "environment": ("deployment.environment.name", "deployment.environment", "langfuse.environment"),
    "prompt_version": ("gen_ai.prompt.version", "llm.prompt_template.version", "traceloop.prompt.version"),
}
_METADATA_PREFIXES = ("offscript.metadata.", _ASSOCIATION, _VERCEL, "langfuse.trace.metadata.")


def with_labels(event: Event, attributes: Json, resource: Json) -> Event:
    both = {**resource, **attributes}
    return replace(
        event,
        conversation_id=read_name(first(both, *_ID_ATTRIBUTES), "the conversation id"),
        workflow=read_name(first(both, "offscript.workflow", "workflow", _VERCEL + "workflow"), "workflow"),
        agent=read_name(first(both, "gen_ai.agent.name", "agent.name", "service.name"), "the agent's name"),
        agent_version=read_name(
            first(both, "gen_ai.agent.version", _VERCEL + "agent_version", "service.version"),
            "the agent's version",
        ),
    )


def metadata_of(attributes: Json, trace: str | None, mapping: LogMapping) -> Metadata:
    """`attributes` include the resource's. OpenInference keeps the user's own in one, as JSON."""
    known = {key: first(attributes, *names) for key, names in _METADATA_ATTRIBUTES.items()}
    own = {
        name.removeprefix(prefix): value
        for prefix in _METADATA_PREFIXES
        for name, value in attributes.items()
        if name.startswith(prefix)
    }
    mapped = mapping.metadata_in(attributes)
    return read_metadata(mapped, {TRACE_ID: trace}, own, known, attributes.get("metadata"))
