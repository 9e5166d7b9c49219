"""Every setting. A flag wins over an OFFSCRIPT_* variable, which wins over the config file."""

import base64
import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

import pydantic
import yaml
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, ValidationInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from offscript.detector import CONVERSATION_FALSE_ALARM_RATE
from offscript.monitor.drift import AlertRule
from offscript.monitor.tolerance import LONGEST_SECONDS
from offscript.monitor.verdict import FEWEST_CONVERSATIONS
from offscript.monitor.window_test import Strictness
from offscript_consumers.assembly.visits import Patience
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.kafka.connection import AmazonIam, ClientCredentials, Cluster
from offscript_consumers.sources.text import file_text


def _split_commas(value: object) -> Any:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        return [part.strip() for item in items for part in item.split(",") if part.strip()]
    return value


def _matching(pattern: str, problem: str) -> AfterValidator:
    """A check of a text, a secret or a list of texts. Unlike pydantic's, its error says what is expected."""

    def checked(value: Any) -> Any:
        texts = value if isinstance(value, list) else [_reveal(value)]
        if not all(re.fullmatch(pattern, text) for text in texts):
            raise ValueError(problem)
        return value

    return AfterValidator(checked)


def _brokers(servers: list[str]) -> list[str]:
    for server in servers:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", server)
        if match is None or int(match[1] or 0) > 65535:
            raise ValueError("each broker must be written HOST:PORT")
    return servers


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("it must name an encoding, such as utf-8 or windows-1250") from None
    return name


Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
Names = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]
Paths = Annotated[list[Path], NoDecode, BeforeValidator(_split_commas)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Days = Annotated[float, Field(gt=0, allow_inf_nan=False)]
# A public address is exported as a label, so it must hold no password.
Url = Annotated[
    str,
    _matching(r"https?://[^\s@?#]+", "it must be written http://HOST or https://HOST/PATH, with no password"),
    AfterValidator(lambda url: url.rstrip("/")),
]
SecretUrl = Annotated[
    SecretStr, _matching(r"https?://\S+", "it must be written https://HOST or https://USER:PASSWORD@HOST")
]
_SECRET = r"whsec_(?:[A-Za-z\d+/]{4})+(?:[A-Za-z\d+/]{2}==|[A-Za-z\d+/]{3}=)?"
# A field in the host would let a log choose the site.
_LINK = r"https?://[^\s/?#{}]+(?=[/?#])\S*\{[^\s{}]+\}\S*"
Link = _matching(_LINK, "it must be written like https://HOST/traces/{trace_id}")
Topic = _matching(r"(?a)[\w.-]{1,249}", "a topic's name has only letters, digits and the marks . _ -")
# A blank token would leave the server open without a word.
Tokens = Annotated[SecretStr, _matching(r"(?s)[\s,]*[^\s,].*", "it is blank")]
SecurityProtocol = Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], Upper]
SaslMechanism = Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], Upper]


class Settings(BaseSettings):
    """docs/settings.md describes each field."""

    model_config = SettingsConfigDict(env_prefix="OFFSCRIPT_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    database: SecretStr = SecretStr("sqlite:///offscript.db")
    max_request_mib: Count = 64
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], Upper] = "INFO"
    log_format: Literal["auto", "json", "text"] = "auto"
    public_url: Url | None = None
    grafana_url: Url | None = None
    trace_url: Annotated[str, Link] | None = None

    ingest_token: Tokens | None = None
    read_token: Tokens | None = None
    admin_token: Tokens | None = None
    allow_unauthenticated: bool = False

    mask_stored_text: bool = True
    keep_text: bool = True
    keep_tool_details: bool = True
    retention_days: Days = 30
    deletion_memory_days: Days = 365

    reference: Paths = []
    rules: Paths = []
    default_workflow: str | None = None
    encoder: str | None = None

    kafka: Annotated[Names, AfterValidator(_brokers)] = []
    topic: Annotated[Names, Topic] = []
    kafka_group: str = "offscript"
    kafka_session_timeout_seconds: Annotated[float, Field(ge=1, le=300)] = 15
    kafka_security_protocol: SecurityProtocol = "PLAINTEXT"
    kafka_sasl_mechanism: SaslMechanism = "PLAIN"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_token_url: Annotated[str, Field(pattern=r"^https?://[^\s@]+$")] | None = None
    kafka_token_scope: str | None = None
    kafka_sasl_extensions: dict[str, str] = {}
    kafka_aws_region: str | None = None
    kafka_ca_file: Path | None = None
    kafka_cert_file: Path | None = None
    kafka_key_file: Path | None = None
    kafka_key_password: SecretStr | None = None
    kafka_check_hostname: bool = True
    schema_registry: SecretUrl | None = None
    schema_registry_token: Annotated[SecretStr, _matching("[!-~]+", "it must be one word")] | None = None

    output_topic: Annotated[str, Topic] | None = None
    webhook_url: SecretUrl | None = None
    webhook_secret: (
        Annotated[SecretStr, _matching(_SECRET, "it must be whsec_ and a key in base64")] | None
    ) = None
    publish_findings: bool = False
    max_undelivered_events: Count = 100_000

    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = None
    mapping: LogMapping = LogMapping()
    idle_seconds: Seconds = 900
    grace_seconds: Seconds = 5
    reject_hold_seconds: Seconds = 24 * 3600
    max_backlog_conversations: Count = 5_000
    lease_seconds: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 60

    window: Annotated[int, Field(ge=FEWEST_CONVERSATIONS, le=10_000)] = 100
    window_max_age_seconds: Seconds = 4 * 3600
    false_alarm_rate: Rate = Strictness().false_alarm_rate
    threshold: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    conversation_false_alarm_rate: Rate = CONVERSATION_FALSE_ALARM_RATE
    fire_after_windows: Count = 2
    resolve_after_windows: Count = 2
    sequential_alert: bool | None = None
    alert_on_rewording: bool = False
    rule_period_seconds: Annotated[float, Field(gt=0, le=LONGEST_SECONDS)] = 3600
    alert_hold_seconds: Seconds = 45
    retire_after_seconds: Seconds = 3600
    max_agent_versions: Count = 50

    @pydantic.field_validator("mapping")
    @classmethod
    def _for_every_reader(cls, mapping: LogMapping, info: ValidationInfo) -> LogMapping:
        """Every reader of logs is handed the mapping, so these two settings reach all commands and routes."""
        mapping = replace(
            mapping, encoding=info.data.get("encoding") or mapping.encoding, empty_replies=False
        )
        return mapping if info.data.get("keep_tool_details", True) else replace(mapping, tool_details=False)

    @pydantic.model_validator(mode="after")
    def _kafka_is_complete(self) -> Self:
        if bool(self.kafka) != bool(self.topic or self.output_topic):
            raise ValueError(
                "--kafka and --topic go together, so give both or neither; output_topic needs --kafka"
            )
        if self.output_topic in self.topic:
            raise ValueError("the output_topic must not be one that logs are read from")
        has_issuer = bool(self.kafka_token_url or self.kafka_aws_region)
        has_login = bool((self.kafka_username and self.kafka_password) or self.kafka_aws_region)
        if (self.kafka_sasl_mechanism == "OAUTHBEARER") != has_issuer:
            raise ValueError("kafka_sasl_mechanism OAUTHBEARER goes with kafka_token_url or kafka_aws_region")
        if self.kafka_security_protocol.startswith("SASL") != has_login:
            protocol = "a kafka_security_protocol of SASL_SSL or SASL_PLAINTEXT"
            raise ValueError(f"kafka_username and kafka_password go together with {protocol}")
        has_tls = self.kafka_security_protocol.endswith("SSL") or self.schema_registry or self.kafka_token_url
        if (self.kafka_ca_file or self.kafka_cert_file) and not has_tls:
            raise ValueError("TLS files need a kafka_security_protocol of SSL or SASL_SSL")
        return self

    @property
    def tokens(self) -> dict[str, list[str]]:
        """By scope. A scope may have several tokens, so that one can be replaced without a gap."""
        given = {"ingest": self.ingest_token, "read": self.read_token, "admin": self.admin_token}
        return {scope: _split_commas(_reveal(tokens)) for scope, tokens in given.items() if tokens}

    @property
    def secrets(self) -> list[str]:
        passwords = [_reveal(self.kafka_password), _reveal(self.kafka_key_password)]
        passwords += [_reveal(self.webhook_url), _reveal(self.webhook_secret)]
        passwords += [_reveal(self.schema_registry_token)]
        urls = f"{self.database_url} {_reveal(self.schema_registry)}"
        in_url = re.findall(r"://[^:/@]*:([^@]+)@|password=([^&\s]+)", urls)
        passwords += [form for found in in_url for form in ("".join(found), unquote("".join(found)))]
        return [*filter(None, passwords), *(token for tokens in self.tokens.values() for token in tokens)]

    @property
    def database_url(self) -> str:
        return self.database.get_secret_value()

    @property
    def page_url(self) -> str:
        return self.public_url or f"http://localhost:{self.port}"

    @property
    def destinations(self) -> list[str]:
        return [name for name, to in (("kafka", self.output_topic), ("webhook", self.webhook_url)) if to]

    @property
    def webhook(self) -> tuple[str, bytes]:
        """Its address, and the key that signs."""
        key = (_reveal(self.webhook_secret) or "").removeprefix("whsec_")
        return _reveal(self.webhook_url) or "", base64.b64decode(key)

    @property
    def patience(self) -> Patience:
        return Patience(self.idle_seconds, self.grace_seconds)

    @property
    def backoff_seconds(self) -> float:
        """The most that senders get to retry after an outage: a few times the wait for late turns."""
        return 6 * self.grace_seconds

    @property
    def strictness(self) -> Strictness:
        return Strictness(
            self.false_alarm_rate, fixed_threshold=self.threshold, alert_on_rewording=self.alert_on_rewording
        )

    @property
    def alert_rule(self) -> AlertRule:
        # Whoever fixed the threshold, or asked for more patience, has said what is to page them.
        is_wanted = self.threshold is None and self.fire_after_windows <= 2
        sequential = is_wanted if self.sequential_alert is None else self.sequential_alert
        patience = self.fire_after_windows, self.resolve_after_windows
        return AlertRule(self.window, self.window_max_age_seconds, *patience, sequential, self.strictness)

    @property
    def cluster(self) -> Cluster:
        # Each setting kafka_NAME is the cluster's field NAME.
        names = (field.name for field in fields(Cluster) if hasattr(self, f"kafka_{field.name}"))
        cluster = Cluster(
            servers=tuple(self.kafka),
            schema_registry=_reveal(self.schema_registry),
            schema_registry_token=_reveal(self.schema_registry_token),
            reads_keys="$key" in (*self.mapping.paths.values(), *self.mapping.metadata.values()),
            **{name: _reveal(getattr(self, f"kafka_{name}")) for name in names},
        )
        if self.kafka_aws_region:
            return replace(cluster, tokens=AmazonIam(self.kafka_aws_region))
        if self.kafka_token_url:
            client = self.kafka_username or "", _reveal(self.kafka_password) or ""
            grant = self.kafka_token_url, *client, self.kafka_token_scope, self.kafka_sasl_extensions
            return replace(cluster, tokens=ClientCredentials(*grant, cluster.request))
        return cluster


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that were not given are None or empty."""
    given = {name: value for name, value in flags.items() if value not in (None, [])}
    stored = {} if config is None else _read_config(config)
    try:
        return Settings(**(stored | EnvSettingsSource(Settings)() | given))
    except SettingsError:
        problem = "OFFSCRIPT_MAPPING and OFFSCRIPT_KAFKA_SASL_EXTENSIONS must hold JSON."
    except ValidationError as invalid:
        problem = _explain(invalid.errors()[0])
    raise OffscriptError(problem)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        text = file_text(path.read_bytes())
        data = tomllib.loads(text) if path.suffix == ".toml" else yaml.safe_load(text) or {}
    except OSError as error:
        raise OffscriptError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError) as error:
        # The parser's own message quotes the line, which may hold a password.
        line = re.search(r"line \d+", str(error))
        kind = "TOML" if path.suffix == ".toml" else "YAML"
        raise OffscriptError(f"{path} is not valid {kind}{f' at {line[0]}' if line else ''}.") from None
    if not isinstance(data, dict):
        raise OffscriptError(f"{path} must hold settings by name, such as `window: 100`.")
    return {str(key).replace("-", "_").lstrip("_"): value for key, value in data.items()}


def _explain(error: Mapping[str, Any]) -> str:
    """Names the setting and never its value, which may be a secret."""
    name = ".".join(map(str, error["loc"]))
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        close = difflib.get_close_matches(name, Settings.model_fields, n=1)
        return f"There is no setting named {name}" + (f": did you mean {close[0]}?" if close else ".")
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"The setting {name} is wrong: {problem}." if name else f"The settings conflict: {problem}."


def _reveal(value: object) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr) else value
