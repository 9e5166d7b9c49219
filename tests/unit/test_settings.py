import pytest

from offscript import OffscriptError
from offscript.settings import Settings, load_settings
from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("name", "text"),
    [("c.yaml", "window: 30\nport: 1\nhost: a\n"), ("c.toml", 'window = 30\nport = 1\nhost = "a"\n')],
)
def test_a_flag_beats_a_variable_which_beats_the_file(name, text, tmp_path, monkeypatch):
    (tmp_path / name).write_text(text)
    monkeypatch.setenv("OFFSCRIPT_WINDOW", "40")
    monkeypatch.setenv("OFFSCRIPT_PORT", "2")
    settings = load_settings(tmp_path / name, window=50, port=None)
    assert (settings.window, settings.port, settings.host) == (50, 2, "a")


def test_lists_take_commas(monkeypatch):
    monkeypatch.setenv("OFFSCRIPT_KAFKA", "a:9092, b:9092")
    assert load_settings(topic=["x,y"]).cluster.servers == ("a:9092", "b:9092")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("windw: 30", "did you mean window"),
        ("kafka_password: [hunter2", "not valid YAML at line 1"),
        ("kafka_username: a\nkafka_password: hunter2", "SASL_SSL"),
        ("kafka: http://a:1\ntopic: t", "HOST:PORT"),
        ("kafka: a:1\ntopic: no spaces", "topic is wrong: a topic's name"),
        ("public_url: https://ann:hunter2@a", "public_url is wrong: .* with no password"),
        ("schema_registry: ann:hunter2@a", "schema_registry is wrong: it must be written https"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_shown(text, expected, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(OffscriptError, match=expected) as raised:
        load_settings(tmp_path / "c.yaml")
    assert "hunter2" not in str(raised.value)


def test_every_setting_is_documented():
    manual = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []


def test_kafka_s_settings_reach_the_cluster():
    login = {"username": "ann", "password": "hunter2", "key_password": "sesame", "check_hostname": False}
    login |= {"security_protocol": "SASL_SSL", "sasl_mechanism": "SCRAM-SHA-512"}
    login |= {name: ROOT / name for name in ("ca_file", "cert_file", "key_file")}
    cluster = load_settings(**{f"kafka_{name}": value for name, value in login.items()}).cluster
    assert {name: getattr(cluster, name) for name in login} == login
