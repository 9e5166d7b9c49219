"""What each screen's template is given."""

from collections.abc import Callable
from typing import Any

from offscript.bootstrap import Parts
from offscript.display import charts
from offscript.display.graph import draw
from offscript.links import trace_link
from offscript.operations import reject_groups
from offscript.ordering import natural
from offscript.periods import lasting
from offscript.store import rejects as stored_rejects
from offscript.views import as_json
from offscript.web.page import NEAR_SHOWN, Choice, NoSuchId
from offscript_consumers.errors import NotFound, OffscriptError

Values = dict[str, Any]
ROWS_SHOWN, SIMILAR_SHOWN, MARKS_SHOWN = 50, 10, 200


def drift(parts: Parts, choice: Choice) -> Values:
    view = parts.overviews.show(choice.workflow or None, choice.agent_version or None, choice.window)
    timeline = drawing = None
    if (history := view.history) is not None and history.windows:
        chosen = history.detail.window.id if history.detail else None
        timeline = charts.timeline(as_json(history.windows), chosen, as_json(history.tried))
        drawing = history.detail and history.detail.flow and draw(*history.detail.flow)
    shown = {"timeline": timeline, "drawing": drawing, "is_window_chosen": choice.window is not None}
    return vars(view) | shown | {"settings": parts.settings, "lasting": lasting}


def incidents(parts: Parts, choice: Choice) -> Values:
    return _paged(parts.incidents.latest(ROWS_SHOWN + 1, choice.before, **choice.labels)) | {
        "labels": choice.labels
    }


def incident(parts: Parts, choice: Choice) -> Values:
    if choice.incident is None:
        raise NotFound("The address names no incident.")
    story, where = parts.incidents.story(choice.incident), [one for one in choice.where if one.strip()]
    page = parts.incidents.page(choice.incident, choice.fault, where, ROWS_SHOWN, choice.before)
    return (
        vars(story)
        | vars(page)
        | {"fault": choice.fault, "where": where, "is_first_page": choice.before is None}
    )


def conversation(parts: Parts, choice: Choice) -> Values:
    name = (choice.conversation or "").strip()
    try:
        found = parts.conversations.show(name)
    except NotFound as error:
        raise NoSuchId(
            str(error), parts.conversations.ids_containing(name, NEAR_SHOWN + 1) if name else []
        ) from None
    return {"shown": found, "trace_url": trace_link(parts.settings.trace_url, as_json(found))}


def similar(parts: Parts, choice: Choice) -> Values:
    name = choice.conversation or ""
    return {"name": name, "found": parts.search.like_stored(name, SIMILAR_SHOWN, "procedural")}


def rules(parts: Parts, choice: Choice) -> Values:
    view, found = parts.rules.listed(), parts.rules.violations(ROWS_SHOWN + 1, choice.before, **choice.labels)
    states = sorted(view.rules, key=lambda state: (not state.alerting, -state.broken))
    return _paged(found) | {"states": states, "versions": view.versions, "labels": choice.labels}


def references(parts: Parts, choice: Choice) -> Values:
    every = sorted(parts.versions.listed(), key=lambda version: natural(version.workflow))
    workflow = choice.workflow or next((version.workflow for version in every if version.active), None)
    shown = None if workflow is None else parts.versions.find(workflow, choice.version)
    return {"versions": every, "shown": shown, "drawing": shown and draw(*parts.overviews.flow_of(shown))}


def feedback(parts: Parts, choice: Choice) -> Values:
    workflows = [choice.workflow] if choice.workflow else sorted(parts.catalog.refresh().active)
    steps = {workflow: parts.feedback.steps(workflow) for workflow in workflows}
    view = parts.feedback.listed(choice.workflow, MARKS_SHOWN + 1)
    return vars(view) | {"steps": steps, "workflow": choice.workflow, "most_shown": MARKS_SHOWN}


def compare(parts: Parts, choice: Choice) -> Values:
    result = problem = None
    if choice.old is not None and choice.new is not None:
        try:
            result = parts.comparisons.compare(choice.workflow, choice.old, choice.new)
        except OffscriptError as error:
            # Beside the form, in which it is put right.
            problem = str(error)
    form = {"stored": parts.comparisons.versions(), "choice": choice, "keeps_text": parts.settings.keep_text}
    return form | {"result": result, "problem": problem}


def rejects(parts: Parts, choice: Choice) -> Values:
    with parts.database.read() as connection:
        if choice.group is None:
            unknown = stored_rejects.unknown_part_tallies(connection)
            return {"groups": reject_groups.groups(connection), "rows": None, "unknown_parts": unknown}
        group, rows = reject_groups.group_with_rows(
            connection, choice.group, limit=ROWS_SHOWN + 1, before=choice.before
        )
    return _paged(rows) | {"groups": [group]}


def _paged(rows: list[Any]) -> Values:
    return {"rows": rows[:ROWS_SHOWN], "has_more": len(rows) > ROWS_SHOWN}


# Each has the template of its name.
SCREENS: dict[str, Callable[[Parts, Choice], Values]] = {
    screen.__name__: screen
    for screen in (
        drift,
        incidents,
        incident,
        conversation,
        similar,
        rules,
        references,
        feedback,
        compare,
        rejects,
    )
}
