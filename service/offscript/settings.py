"""Every setting. A flag wins over an OFFSCRIPT_* variable, which wins over the config file."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from offscript.detector import CONVERSATION_FALSE_ALARM_RATE
from offscript.drift.alert import AlertRule
from offscript.drift.verdict import FEWEST_CONVERSATIONS
from offscript.drift.watch import Watch
from offscript.drift.window_test import Strictness
from offscript.drift.windowing import Windowing
from offscript.links import checked_template
from offscript.rules.recent import LONGEST_SECONDS, Lately
from offscript_consumers.assembly.visits import Patience
from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.text import file_text
from offscript_consumers.sources.kafka.connection import Cluster
from offscript_consumers.sources.kafka.tokens import AmazonIam, ClientCredentials


def _split_commas(value: object) -> object:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        return [part.strip() for item in items for part in item.split(",") if part.strip()]
    return value


Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
Names = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]
Paths = Annotated[list[Path], NoDecode, BeforeValidator(_split_commas)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Days = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _public_address(url: str) -> str:
    # It is exported as a label, so it must hold no password.
    if not re.fullmatch(r"https?://[^\s@?#]+", url):
        raise ValueError("it must be written http://HOST or https://HOST/PATH, with no password")
    return url.rstrip("/")


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("it must name an encoding, such as utf-8 or windows-1250") from None
    return name


Url = Annotated[str, AfterValidator(_public_address)]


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
    trace_url: Annotated[str, AfterValidator(checked_template)] | None = None

    ingest_token: SecretStr | None = None
    read_token: SecretStr | None = None
    admin_token: SecretStr | None = None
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

    kafka: Names = []
    topic: Names = []
    kafka_group: str = "offscript"
    kafka_session_timeout_seconds: Annotated[float, Field(ge=1, le=300)] = 15
    kafka_security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], Upper] = (
        "PLAINTEXT"
    )
    kafka_sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], Upper
    ] = "PLAIN"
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
    schema_registry: SecretStr | None = None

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
    fire_after_windows: Count = AlertRule().fire_after_windows
    resolve_after_windows: Count = AlertRule().resolve_after_windows
    sequential_alert: bool | None = None
    alert_on_rewording: bool = False
    rule_period_seconds: Annotated[float, Field(gt=0, le=LONGEST_SECONDS)] = 3600
    alert_hold_seconds: Seconds = 45
    retire_after_seconds: Seconds = 3600
    max_agent_versions: Count = 50

    @field_validator("kafka")
    @classmethod
    def _addresses(cls, servers: list[str]) -> list[str]:
        for server in servers:
            match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", server)
            if match is None or int(match[1] or 0) > 65535:
                raise ValueError("each broker must be written HOST:PORT")
        return servers

    @field_validator("mapping")
    @classmethod
    def _for_every_reader(cls, mapping: LogMapping, info: ValidationInfo) -> LogMapping:
        """Every reader of logs is handed the mapping, so these reach all commands and routes."""
        mapping = replace(mapping, encoding=info.data.get("encoding") or mapping.encoding)
        return mapping if info.data.get("keep_tool_details", True) else replace(mapping, tool_details=False)

    @field_validator("schema_registry")
    @classmethod
    def _registry(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not re.fullmatch(r"https?://\S+", url.get_secret_value()):
            raise ValueError("it must be written https://HOST or https://USER:PASSWORD@HOST")
        return url

    @field_validator("topic")
    @classmethod
    def _topic_names(cls, topics: list[str]) -> list[str]:
        if not all(re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic) for topic in topics):
            raise ValueError("a topic's name has only letters, digits, dots, underscores and hyphens")
        return topics

    @model_validator(mode="after")
    def _kafka_is_complete(self) -> Self:
        if bool(self.kafka) != bool(self.topic):
            raise ValueError("--kafka and --topic go together, so give both or neither")
        if (self.kafka_sasl_mechanism == "OAUTHBEARER") != bool(
            self.kafka_token_url or self.kafka_aws_region
        ):
            raise ValueError(
                "a kafka_sasl_mechanism of OAUTHBEARER goes with kafka_token_url or kafka_aws_region"
            )
        if self.kafka_security_protocol.startswith("SASL") != bool(
            (self.kafka_username and self.kafka_password) or self.kafka_aws_region
        ):
            raise ValueError(
                "kafka_username and kafka_password go together with a kafka_security_protocol "
                "of SASL_SSL or SASL_PLAINTEXT"
            )
        if (self.kafka_ca_file or self.kafka_cert_file) and not self.kafka_security_protocol.endswith("SSL"):
            raise ValueError("TLS files need a kafka_security_protocol of SSL or SASL_SSL")
        return self

    @field_validator("ingest_token", "read_token", "admin_token")
    @classmethod
    def _tokens(cls, tokens: SecretStr | None) -> SecretStr | None:
        # A blank one would otherwise leave the server open without a word.
        if tokens is not None and not _split_commas(tokens.get_secret_value()):
            raise ValueError("it is blank")
        return tokens

    @property
    def tokens(self) -> dict[str, list[str]]:
        """By scope. Each may have several, so that one can be replaced without a gap."""
        given = {"ingest": self.ingest_token, "read": self.read_token, "admin": self.admin_token}
        return {
            scope: [part.strip() for part in tokens.get_secret_value().split(",") if part.strip()]
            for scope, tokens in given.items()
            if tokens is not None
        }

    @property
    def secrets(self) -> list[str]:
        passwords = [_reveal(self.kafka_password), _reveal(self.kafka_key_password)]
        urls = f"{self.database_url} {_reveal(self.schema_registry)}"
        in_url = re.findall(r"://[^:/@]*:([^@]+)@|password=([^&\s]+)", urls)
        passwords += [form for found in in_url for form in ("".join(found), unquote("".join(found)))]
        return [*filter(None, passwords), *(token for tokens in self.tokens.values() for token in tokens)]

    @property
    def database_url(self) -> str:
        return self.database.get_secret_value()

    @property
    def patience(self) -> Patience:
        return Patience(self.idle_seconds, self.grace_seconds)

    @property
    def backoff_seconds(self) -> float:
        """The most that senders get to retry after an outage. They are stragglers, as after an end."""
        return 6 * self.grace_seconds

    @property
    def strictness(self) -> Strictness:
        return Strictness(
            self.false_alarm_rate, fixed_threshold=self.threshold, alert_on_rewording=self.alert_on_rewording
        )

    @property
    def windowing(self) -> Windowing:
        return Windowing(self.window, self.window_max_age_seconds)

    @property
    def watch(self) -> Watch:
        rule = AlertRule(self.fire_after_windows, self.resolve_after_windows)
        # Whoever fixed the threshold, or asked for more patience, has said what is to page them.
        is_wanted = self.threshold is None and self.fire_after_windows <= AlertRule().fire_after_windows
        sequential = is_wanted if self.sequential_alert is None else self.sequential_alert
        return Watch(self.windowing, self.strictness, rule, sequential)

    @property
    def lately(self) -> Lately:
        return Lately(self.rule_period_seconds, self.window)

    @property
    def cluster(self) -> Cluster:
        tokens: AmazonIam | ClientCredentials | None = None
        if self.kafka_aws_region:
            tokens = AmazonIam(self.kafka_aws_region)
        elif self.kafka_token_url:
            client = self.kafka_username or "", _reveal(self.kafka_password) or ""
            tokens = ClientCredentials(
                self.kafka_token_url, *client, self.kafka_token_scope, self.kafka_sasl_extensions
            )
        return Cluster(
            tokens=tokens,
            servers=tuple(self.kafka),
            security_protocol=self.kafka_security_protocol,
            sasl_mechanism=self.kafka_sasl_mechanism,
            username=self.kafka_username,
            password=_reveal(self.kafka_password),
            ca_file=self.kafka_ca_file,
            cert_file=self.kafka_cert_file,
            key_file=self.kafka_key_file,
            key_password=_reveal(self.kafka_key_password),
            check_hostname=self.kafka_check_hostname,
            schema_registry=_reveal(self.schema_registry),
            reads_keys="$key" in (*self.mapping.paths.values(), *self.mapping.metadata.values()),
        )


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that were not given are None or empty."""
    given = {name: value for name, value in flags.items() if value not in (None, [])}
    stored = {} if config is None else _read_config(config)
    try:
        return Settings(**(stored | EnvSettingsSource(Settings)() | given))
    except SettingsError:
        raise OffscriptError(
            "OFFSCRIPT_MAPPING and OFFSCRIPT_KAFKA_SASL_EXTENSIONS must hold JSON."
        ) from None
    except ValidationError as invalid:
        raise OffscriptError(_explain(invalid.errors()[0])) from None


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


def _reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()
