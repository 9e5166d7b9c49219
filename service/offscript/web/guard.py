"""The guard: a verdict on one conversation so far."""

from dataclasses import asdict, replace
from typing import Annotated, Any

from fastapi import APIRouter, Query

from offscript.references.embedding import one_conversation
from offscript.settings import Settings
from offscript.store.reference_cache import ReferenceCache
from offscript.store.rule_cache import RuleCache, in_force
from offscript.web.bodies import RequestBody
from offscript.web.parameters import Name
from offscript_consumers.errors import NotFound, Unavailable


def guard_routes(cache: ReferenceCache, rule_cache: RuleCache, settings: Settings) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/guard")
    def post_guard(
        body: RequestBody,
        false_alarm_rate: Annotated[float | None, Query(gt=0, lt=1)] = None,
        workflow: Name | None = None,
    ) -> dict[str, Any]:
        """Whether and where a conversation so far left its procedure or broke a rule, and what comes next."""
        conversation = one_conversation(body.records(settings.mapping), settings.mapping)
        conversation = replace(conversation, workflow=workflow or conversation.workflow)
        rate, active = (
            false_alarm_rate or settings.conversation_false_alarm_rate,
            rule_cache.recently_active(),
        )
        try:
            reference = cache.get(cache.number_for(conversation))
        except (NotFound, Unavailable):
            name = rule_cache.workflow_of(conversation, active)
            if (rules := in_force(active, name)) is None:
                raise
            return asdict(replace(rules.guard(conversation), workflow=name))
        if (rules := in_force(active, reference.name)) is None:
            return asdict(reference.guard(conversation, false_alarm_rate=rate))
        return asdict(rules.guard(conversation, reference=reference, false_alarm_rate=rate))

    return router
