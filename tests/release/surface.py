"""The public surface as lines of `subject: fact`, observed from outside."""

import dataclasses
import inspect
import json
from dataclasses import replace
from functools import partial

import typer.main
from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr

import offscript
from offscript.cli import PATHS, app, load_command
from offscript.settings import Settings
from offscript.starters import starter_set
from tests.release.installation import (
    HEALTHY,
    HOTEL,
    WITH_RULES,
    WORKFLOW,
    get,
    record_of,
    restore_sqlite,
    upgraded,
    wait_until_judged,
)
from tests.support.offscript import invoke
from tests.support.traffic import json_lines, renamed, write_lines

REQUIRES = ": requires "
# docs/interfaces.md leaves these out of what is public.
INTERNAL = {
    "Reference": {"conversations", "detector", "published", "sketches", "window_test"},
    "Rules": {"declared", "outcomes"},
}


def broken(pinned, present):
    """What is gone, and what a subject that was there requires now and did not then."""
    pinned, present = set(pinned), set(present)
    subjects = {line.partition(": ")[0] for line in pinned}
    gone = [line for line in pinned - present if REQUIRES not in line]
    demanded = [line for line in present - pinned if REQUIRES in line and line.split(REQUIRES)[0] in subjects]
    return sorted([f"gone: {line}" for line in gone] + [f"new: {line}" for line in demanded])


def observe(release, folder):
    """Today's surface, on a copy of the release's SQLite database."""
    url, record = restore_sqlite(release, folder), record_of(release, "sqlite")
    root = typer.main.get_command(app)
    root.commands = {name: load_command(name) for name in PATHS}
    lines = [*commands(root, "command offscript"), *settings(), *python(release)]
    with upgraded(folder, url) as server:
        wait_until_judged(server, record["unjudged"] + record["unscored"])
        lines += [*routes(server), *metrics(server), *outputs(release, record, url, folder)]
        lines += answers(server, release, record)
    return sorted(set(lines))


def commands(command, subject):
    yield subject
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter)}"]
        else:
            names = parameter.opts + parameter.secondary_opts
        for name in names:
            yield f"{subject}: {name}" + ("" if getattr(parameter, "is_flag", False) else " VALUE")
            if parameter.multiple or parameter.nargs == -1:
                yield f"{subject}: {name} repeats"
            if parameter.envvar:
                yield f"{subject}: {name} reads {parameter.envvar}"
        if parameter.required:
            yield f"{subject}{REQUIRES}{names[0]}"
    for name, own in getattr(command, "commands", {}).items():
        yield from commands(own, f"{subject} {name}")


def plain(values, prefix=""):
    """Settings as JSON, with secrets revealed and nested ones under dotted names."""
    flat = {}
    for name, value in values.items():
        if dataclasses.is_dataclass(value):
            flat |= plain(dataclasses.asdict(value), f"{name}.")
        else:
            shown = value.get_secret_value() if isinstance(value, SecretStr) else value
            flat[prefix + name] = json.loads(json.dumps(shown, default=str))
    return flat


def settings():
    for name, default in plain(dict(Settings.model_construct())).items():
        # 30 and 30.0 are the same default.
        shown = f"{default:g}" if isinstance(default, float) else json.dumps(default)
        yield f"setting {name}: default {shown}"


def signature(function, subject):
    yield subject
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{subject}: {parameter.kind.description}"
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{subject}: position {position} is {parameter.name}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{subject}: keyword {parameter.name}"
        if parameter.default is parameter.empty:
            yield f"{subject}{REQUIRES}{parameter.name}"


def python(release):
    reference = offscript.load_reference(release / "clinic.reference")
    # These come from functions, so their attributes are public and their constructors are not.
    instances = {"Reference": reference, "Encoder": reference.encoder}
    if release in WITH_RULES:
        instances["Rules"] = offscript.load_rules(release / "rules.yaml")
    for name in offscript.__all__:
        public, subject = getattr(offscript, name), f"python {name}"
        is_callable = inspect.isfunction(public) or dataclasses.is_dataclass(public)
        yield from signature(public, subject) if is_callable else [subject]
        if not inspect.isclass(public):
            continue
        members = {*dir(instances.get(name, public)), *getattr(public, "__dataclass_fields__", ())}
        for member in members - set(dir(Exception)) - INTERNAL.get(name, set()):
            if member.startswith("_"):
                continue
            if inspect.isroutine(method := getattr(public, member, None)):
                yield from signature(method, f"{subject}.{member}()")
            else:
                yield f"{subject}.{member}"


def routes(server):
    for path, operations in server.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            yield (subject := f"route {method.upper()} {path}")
            for parameter in operation.get("parameters", ()):
                name, schema = f"{parameter['in']} {parameter['name']}", parameter["schema"]
                yield f"{subject}: {name}"
                for choices in schema.get("anyOf", [schema]):
                    yield from (f"{subject}: {name} may be {choice}" for choice in choices.get("enum", ()))
                if parameter["required"]:
                    yield f"{subject}{REQUIRES}{name}"


def metrics(server):
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        # The client library adds the others.
        if family.name.startswith("offscript_") and not family.name.endswith("_created"):
            yield f"metric {family.name}: type {family.type}"
            yield from (f"metric {s.name}: label {label}" for s in family.samples for label in s.labels)


def keys(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from keys(inner, f"{path}[]")


def outputs(release, record, url, folder):
    starters = starter_set(WORKFLOW)
    healthy = write_lines(folder / "healthy.jsonl", starters.healthy[:40])
    forked = write_lines(folder / "forked.jsonl", starters.forked[:20])
    few = write_lines(folder / "few.jsonl", starters.healthy[:3])
    missing, against = folder / "missing.jsonl", ["--reference", release / "clinic.reference"]
    cases = [
        ("check", "healthy dialogues", [healthy, *against]),
        ("check", "forks", [forked, *against]),
        ("check", "too few dialogues", [few, *against]),
        ("check", "a missing file", [missing, *against]),
        ("backtest", "forks", [forked, *against]),
        ("backtest", "too few dialogues", [few, *against]),
        ("backtest", "a missing file", [missing, *against]),
        ("evaluate", "healthy dialogues", [healthy, "--splits", 1]),
        ("inspect", "a log", [few]),
        ("similar", "a stored conversation", ["judged-0"]),
        ("reference list", "a database", []),
        ("reference show", "a workflow", [WORKFLOW]),
        ("rejects list", "a database", []),
    ]
    if release in WITH_RULES:
        cases += cases_since_0_2(release, record, folder)
    for command, case, given in cases:
        done = invoke(*command.split(), *given, "--json", database=url, window=10)
        subject = f"command offscript {command}"
        yield f"{subject}: exits {done.returncode} on {case}"
        yield from (f"{subject}: prints {key}" for key in keys(json.loads(done.stdout or "null")))


def hotel_log(record, prefix):
    """As it was sent: the record has it masked, and two masked addresses may differ."""
    log = [
        {key: conversation[key] for key in ("conversation_id", "workflow", "turns")}
        for name, conversation in record["conversations"].items()
        if name.startswith(f"hotel-{prefix}-")
    ]
    return json.loads(json.dumps(log).replace("[email]", "guest@example.org"))


def recovered_incident(record):
    return next(incident["id"] for incident in record["incidents"] if incident["ending"] == "recovered")


def cases_since_0_2(release, record, folder):
    good, unchecked, faulty = (
        write_lines(folder / f"{prefix}.jsonl", hotel_log(record, prefix))
        for prefix in ("recovered", "unchecked", "broken")
    )
    rules = ["--rules", release / "rules.yaml"]
    return [
        ("check", "kept rules", [good, *rules]),
        ("check", "broken rules", [faulty, *rules]),
        ("backtest", "broken rules", [faulty, *rules]),
        ("compare", "one procedure", [good, good]),
        ("compare", "a lost step", [good, unchecked]),
        ("compare", "small stored versions", ["1.0", "4.0", "--workflow", HOTEL]),
        ("compare", "a missing file", [good, folder / "missing.jsonl"]),
        ("incidents list", "a database", []),
        ("incidents show", "an incident", [recovered_incident(record)]),
        ("rules list", "a database", []),
        ("feedback list", "a database", []),
    ]


def answer_to(server, route, content=None, body=None, **values):
    method, path = route.split()
    query = {name: value for name, value in values.items() if f"{{{name}}}" not in path}
    url = path.format(**{"workflow": WORKFLOW, **values})
    answer = server.http.request(method, url, params=query, content=content, json=body)
    yield (subject := f"route {route}: answers {answer.status_code}")
    media_type = answer.headers.get("content-type", "")
    if media_type == "application/json" and answer.content:
        yield from (f"{subject} with {key}" for key in keys(answer.json()))
    elif media_type == "application/x-ndjson":
        rows = list(map(json.loads, answer.text.splitlines()))
        yield from (f"{subject} with {key}" for key in keys(rows))
    elif media_type.startswith("text/csv"):
        columns = answer.content.decode("utf-8-sig").splitlines()[0].split(",")
        yield from (f"{subject} with the column {column}" for column in columns)


def answers_since_0_2(server, release, record):
    ask = partial(answer_to, server)
    for path in ("/v1/incidents", "/v1/rules", "/v1/violations", "/v1/feedback"):
        yield from ask(f"GET {path}")
    incident = recovered_incident(record)
    for number in (incident, 0):
        yield from ask("GET /v1/incidents/{incident}", incident=number)
        yield from ask("GET /v1/incidents/{incident}/conversations", incident=number)
    for form in ("jsonl", "csv"):
        yield from ask("GET /v1/incidents/{incident}/export", incident=incident, format=form)
        yield from ask("GET /v1/feedback/export", format=form)
    for name in ("hotel-unchecked-0", "hotel-broken-6", *record["held"]):
        yield from ask("GET /v1/conversations/{conversation_id}", conversation_id=name)
    for new in ("3.0", "unknown"):
        yield from ask("GET /v1/compare", workflow=HOTEL, old="2.0", new=new)
    yield from ask("POST /v1/guard", json_lines(hotel_log(record, "unchecked")[:1]))

    yield from ask("POST /v1/rules", (release / "rules.yaml").read_bytes())
    yield from ask("POST /v1/rules", b"rules: [{name: no-step}]")
    yield from ask("GET /v1/rules/versions/{version}/file", version=1, workflow=HOTEL)
    yield from ask("POST /v1/rules/versions/{version}/activate", version=1, workflow=HOTEL)

    marked = "/v1/feedback/conversations/{conversation_id}"
    yield from ask(f"PUT {marked}", body={"mark": "wrong", "note": "No"}, conversation_id="hotel-broken-0")
    yield from ask(f"DELETE {marked}", conversation_id="hotel-broken-0")
    marking = {"window": record["change_marks"][0]["window"], "rank": 1, "mark": "wrong", "note": "No"}
    yield from ask("POST /v1/feedback/changes", body=marking)
    yield from ask("POST /v1/feedback/names", body={"workflow": HOTEL, "step": 0, "name": "Greet"})
    feedback = get(server, "/v1/feedback", workflow=HOTEL)
    yield from ask("DELETE /v1/feedback/changes/{mark}", mark=feedback["changes"][0]["id"])
    yield from ask("DELETE /v1/feedback/names/{name}", name=feedback["names"][0]["id"])
    yield from ask(
        "POST /v1/references/{workflow}/accept",
        workflow=HOTEL,
        agent_version="3.0",
        since="2000-01-01",
        dry_run=True,
    )


def answers(server, release, record):
    if release in WITH_RULES:
        yield from answers_since_0_2(server, release, record)
    ask, file = partial(answer_to, server), release / "clinic.reference"
    starters, versions = starter_set(WORKFLOW), "/v1/references/{workflow}/versions/{version}"
    for path in ("/", "/healthz", "/readyz", "/metrics", "/v1/windows", "/v1/rejects", "/v1/references"):
        yield from ask(f"GET {path}")
    for window in (*server.windows(), {"id": 0}):
        yield from ask("GET /v1/windows/{window}", window=window["id"])
    for name in ("judged-0", "unscored-0", "open-0", "unknown"):
        yield from ask("GET /v1/conversations/{conversation_id}", conversation_id=name)
    # Several, since only one that is off track fills every part of the answer.
    for fork in starters.forked[:10]:
        yield from ask("POST /v1/guard", json_lines([fork]))
    yield from ask("GET /v1/similar", conversation_id="judged-0")
    yield from ask("POST /v1/similar", json_lines(starters.healthy[:1]))
    new = renamed([replace(starters.healthy[0], agent_version=HEALTHY)], "new")
    yield from ask("POST /v1/events", json_lines(new) + b"{broken\n")
    yield from ask("POST /v1/events", b"{broken\n")
    yield from ask(f"GET {versions}", version=1)
    yield from ask(f"GET {versions}/file", version=1)
    yield from ask("POST /v1/references", file.read_bytes())
    yield from ask("POST /v1/references/{workflow}/build", agent_version=HEALTHY)
    built = max(version["version"] for version in server.http.get("/v1/references").json()["references"])
    yield from ask(f"POST {versions}/shadow", version=built)
    yield from ask("DELETE /v1/references/{workflow}/shadow")
    yield from ask(f"POST {versions}/activate", version=built)
    yield from ask("POST /v1/references/{workflow}/rollback")
    yield from ask("POST /v1/references/{workflow}/accept", agent_version=HEALTHY, since="2000-01-01")
    yield from ask("DELETE /v1/conversations/{conversation_id}", conversation_id="judged-0")
