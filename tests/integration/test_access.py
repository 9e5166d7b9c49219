import json
import logging
import re

import pytest

from offscript import OffscriptError
from offscript.logs import configure_logging
from offscript.service import run_service
from offscript.settings import Settings, load_settings
from offscript.store.database import Database
from tests.support.rig import on_sqlite

TOKENS = {"ingest": "in-1", "read": "re-2", "admin": "ad-3"}


def may(method, path):
    if method == "GET":
        return {"none", "wrong", *TOKENS} if path in ("/healthz", "/readyz") else {"read", "admin"}
    posts = dict.fromkeys(("/v1/events", "/v1/traces", "/v1/logs"), ("ingest",))
    return {"admin", *(posts | {"/v1/guard": ("ingest", "read"), "/v1/similar": ("read",)}).get(path, ())}


@on_sqlite
def test_every_route_takes_exactly_its_tokens(new_rig):
    rig = new_rig(**{f"{scope}_token": f"old-{scope}, {token}" for scope, token in TOKENS.items()})
    paths = rig.http.get("/openapi.json", auth=("", TOKENS["read"])).json()["paths"]
    routes = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    routes += [("GET", path) for path in ("/", "/static/page.css", "/openapi.json")]
    routes.append(("POST", "/preview"))
    assert len(routes) > 20
    for method, path in routes:
        for holder, token in {"none": None, "wrong": "in-", **TOKENS}.items():
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            status = rig.http.request(method, re.sub(r"\{\w+\}", "1", path), headers=headers).status_code
            refusal = 403 if holder in TOKENS else 401
            assert (status not in (401, 403)) if holder in may(method, path) else status == refusal, (
                method,
                path,
                holder,
            )


@on_sqlite
def test_one_token_closes_every_scope_and_a_browser_is_asked_for_it(new_rig):
    rig = new_rig(ingest_token="in-1")
    answer = rig.http.get("/")
    assert (answer.status_code, answer.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    for header in ("Basic ???", "Basic", "Bearer ", b"Bearer \xff"):
        assert rig.http.post("/v1/events", headers={"Authorization": header}).status_code == 401


@on_sqlite
def test_only_a_browser_gets_a_page_in_place_of_json(new_rig):
    rig, browser = new_rig(read_token="re-2", ingest_token="in-1"), {"Accept": "text/html"}
    for token, path, status in (("no", "/", 401), ("in-1", "/", 403), ("re-2", "/nowhere", 404)):
        plain, page = (rig.http.get(path, auth=("", token), headers=own) for own in ({}, browser))
        assert (plain.status_code, list(plain.json())) == (status, ["detail"])
        assert (page.status_code, page.headers["Content-Type"][:9]) == (status, "text/html")
        assert "Basic" not in page.headers.get("WWW-Authenticate", "")
    assert rig.http.get("/v1/windows", headers=browser).json()["detail"].startswith("This needs")


@on_sqlite
def test_a_session_has_its_token_s_rights_for_as_long_as_the_token_holds(new_rig):
    rig = new_rig(read_token="re-2", admin_token="ad-3")
    for form in (b"token=no", b"\xff", b"token=re-2&" + b"x" * 10_000):
        assert rig.http.post("/sign-in", content=form).status_code == 401
    foreign = rig.http.post("/sign-in", data={"token": "re-2"}, headers={"Sec-Fetch-Site": "cross-site"})
    assert (foreign.status_code, len(rig.http.cookies)) == (403, 0)

    answer = rig.http.post("/sign-in?view=rules", data={"token": "re-2"}, follow_redirects=False)
    assert answer.headers["Location"] == "./?view=rules"
    assert "HttpOnly" in answer.headers["Set-Cookie"]
    assert "re-2" not in answer.headers["Set-Cookie"]
    assert rig.http.get("/v1/windows").status_code == 200
    assert rig.http.delete("/v1/conversations/x").status_code == 403
    assert rig.http.delete("/v1/conversations/x", headers={"Authorization": "Bearer ad-3"}).status_code == 200

    replaced = new_rig(read_token="re-4")
    replaced.http.cookies = rig.http.cookies
    assert replaced.http.get("/v1/windows").status_code == 401


@on_sqlite
def test_another_site_cannot_make_a_browser_change_anything(rig):
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
    ):
        assert rig.http.delete("/v1/conversations/x", headers=headers).status_code == 403
    assert rig.http.delete("/v1/conversations/x", headers={"Origin": "http://testserver"}).status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.org"])
def test_serving_beyond_loopback_without_a_token_is_refused_before_anything_opens(host, tmp_path):
    settings = Settings(host=host, database=f"sqlite:///{tmp_path}/offscript.db")
    with pytest.raises(OffscriptError, match="--allow-unauthenticated"), run_service(settings):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_blank_token_is_an_error():
    with pytest.raises(OffscriptError, match="admin_token is wrong: it is blank"):
        load_settings(admin_token=" , ")


@pytest.mark.parametrize(
    "password", ["hun@ter22", "hun/ter22", "hun:ter22", "hun%40ter22", "hun#ter22", "hun?ter22"]
)
def test_no_part_of_a_database_password_reaches_an_error(password):
    with pytest.raises(OffscriptError) as raised:
        Database(f"postgresql://offscript:{password}@127.0.0.1:1/offscript").migrate()
    assert "ter22" not in str(raised.value)


def test_the_log_is_json_with_fields_and_hides_secrets(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    settings = Settings(admin_token="hunter22", database="postgresql://u:s%40sesame@db/x")
    configure_logging("INFO", "auto", settings.secrets)
    logging.getLogger("offscript.test").info("Saw %(workflow)s.", {"workflow": 'a"\nb', "window": 3})
    logging.getLogger("library").error("Sent %s", "hunter22", exc_info=ValueError("s@sesame"))
    logging.captureWarnings(False)
    ours, theirs = map(json.loads, capsys.readouterr().err.splitlines())
    assert (
        ours.items() >= {"level": "INFO", "message": 'Saw a"\nb.', "workflow": 'a"\nb', "window": 3}.items()
    )
    assert (theirs["message"], theirs["exception"]) == ("Sent ***", "ValueError: ***")
