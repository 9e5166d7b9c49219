"""The routes and the screen for declared rules."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import PlainTextResponse

from offscript.operations.rules import RuleVersions
from offscript.rules.files import MOST_BYTES, as_text
from offscript.web.bodies import read_limited
from offscript.web.page import Choice, Screen
from offscript.web.parameters import Before, Limit, Name, Number

VIOLATIONS_SHOWN = 50


async def _upload(request: Request) -> str:
    # The limit that is stated to the user is the file's own.
    return as_text(await read_limited(request, 4 * MOST_BYTES), "The upload")


def rule_routes(rules: RuleVersions) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/rules")
    def get_rules() -> dict[str, Any]:
        """How each rule in force fares, and every version of the rules."""
        return {"rules": [asdict(state) for state in rules.states()], "versions": rules.listed()}

    @router.post("/rules", status_code=201)
    def post_rules(file: Annotated[str, Depends(_upload)]) -> dict[str, Any]:
        """Put the rules file in the body in force."""
        return rules.add(file, "The upload", "an upload")

    @router.get("/rules/versions/{version}/file")
    def get_rules_file(version: Number, workflow: Name | None = None) -> PlainTextResponse:
        """The file as it was given. `workflow` is the one that it names, if any."""
        return PlainTextResponse(rules.file(workflow, version), headers={"X-Content-Type-Options": "nosniff"})

    @router.post("/rules/versions/{version}/activate")
    def activate_rules(version: Number, workflow: Name | None = None) -> dict[str, Any]:
        """Put this version in force."""
        return rules.activate(workflow, version)

    @router.get("/violations")
    def get_violations(
        rule: Name | None = None,
        workflow: Name | None = None,
        agent_version: Name | None = None,
        limit: Limit = 100,
        before: Before = None,
    ) -> dict[str, Any]:
        """The turns that broke a rule, newest first."""
        labels = {"rule": rule, "workflow": workflow, "agent_version": agent_version}
        return {"violations": rules.violations(limit=limit, before=before, **labels)}

    return router


def rules_screen(rules: RuleVersions) -> Screen:
    def values(choice: Choice) -> dict[str, Any]:
        labels = choice.model_dump(include={"rule", "workflow", "agent_version"}, exclude_none=True)
        found = rules.violations(limit=VIOLATIONS_SHOWN + 1, before=choice.before, **labels)
        return {
            "states": sorted(rules.states(), key=lambda state: (not state.alerting, -state.broken)),
            "versions": rules.listed(),
            "labels": labels,
            "violations": found[:VIOLATIONS_SHOWN],
            "has_more": len(found) > VIOLATIONS_SHOWN,
        }

    return values
