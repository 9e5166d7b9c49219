"""How to reach a cluster, sign in to it, and publish to it."""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, errors
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.record import memory_records
from kafka.record.default_records import DefaultRecordBatch

from offscript_consumers import limits
from offscript_consumers.errors import OffscriptError, Unavailable
from offscript_consumers.events import Record
from offscript_consumers.sources.schema_registry import SchemaRegistry

REQUEST_SECONDS = 5
CONNECT_TIMEOUT_MS = 10_000


@dataclass
class ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    """OAuth's client credentials grant, as Confluent Cloud, Aiven and Strimzi take it."""

    url: str
    client_id: str
    secret: str = field(repr=False)
    scope: str | None
    sasl_extensions: Mapping[str, str]
    request: Callable[..., Any] = field(repr=False)
    _token: str = field(default="", repr=False)
    _renew_at: float = 0.0

    def token(self) -> str:
        import requests

        if time.monotonic() >= self._renew_at:
            client = self.client_id, self.secret
            form = {"grant_type": "client_credentials", "scope": self.scope}
            try:
                answer = self.request("POST", self.url, data=form, auth=client)
                answer.raise_for_status()
                grant = answer.json()
                self._token, seconds = grant["access_token"], float(grant.get("expires_in", 60))
            except (requests.RequestException, LookupError, TypeError, ValueError) as error:
                refusal = getattr(error, "response", None)
                cause = type(error).__name__ if refusal is None else f"it answered {refusal.status_code}"
                raise Unavailable(f"Cannot get a token for Kafka from {self.url} ({cause}).") from None
            self._renew_at = time.monotonic() + seconds / 2
        return self._token

    def extensions(self) -> Mapping[str, str]:
        return self.sasl_extensions


@dataclass
class AmazonIam(AbstractTokenProvider):  # type: ignore[misc]
    """A token for Amazon MSK, signed with the credentials that the AWS SDK finds."""

    region: str

    def token(self) -> str:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            advice = "run pip install '.[msk]' in Offscript's folder"
            raise OffscriptError(f"kafka_aws_region needs the msk extra: {advice}.") from None
        try:
            return str(MSKAuthTokenProvider.generate_auth_token(self.region)[0])
        # The signer raises the SDK's many error types, and others when it finds no credentials.
        except Exception as error:
            cause = type(error).__name__
            raise Unavailable(f"Cannot sign in to MSK ({cause}): check the AWS credentials.") from None


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _LenientBytes(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "backslashreplace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(DefaultRecordBatch):  # type: ignore[misc]
    """The broker takes any bytes as a header's name. kafka-python would raise at that record for ever."""

    _buffer: bytearray

    def _read_msg(self) -> Any:
        try:
            return super()._read_msg()
        except UnicodeDecodeError:
            self._buffer = _LenientBytes(self._buffer)
            return super()._read_msg()


@dataclass(frozen=True)
class Cluster:
    servers: tuple[str, ...]
    security_protocol: str = "PLAINTEXT"
    sasl_mechanism: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: str | None = field(default=None, repr=False)
    check_hostname: bool = True
    schema_registry: str | None = field(default=None, repr=False)
    schema_registry_token: str | None = field(default=None, repr=False)
    tokens: AmazonIam | ClientCredentials | None = None
    # Whether the mapping uses records' keys. If not, the registry is never asked for a key's schema.
    reads_keys: bool = True

    def unframing(self) -> Callable[[Record], Record]:
        """A function that turns a record's Avro into JSON, and caches the schemas that it fetches."""
        if not self.schema_registry:
            return lambda record: record
        bearer = self.schema_registry_token and f"Bearer {self.schema_registry_token}"
        get = partial(self.request, "GET", headers={"Authorization": bearer})
        return SchemaRegistry(self.schema_registry, get, reads_keys=self.reads_keys).as_json

    def request(self, method: str, url: str, **options: Any) -> Any:
        """To the registry or the token's issuer, with Kafka's TLS files. requests adds the public CAs."""
        import requests

        context = self.tls(check_hostname=True)

        class Adapter(requests.adapters.HTTPAdapter):
            def build_connection_pool_key_attributes(self, *given: Any, **named: Any) -> Any:
                host, tls = super().build_connection_pool_key_attributes(*given, **named)
                return host, {**tls, "ssl_context": context}

        with requests.Session() as session:
            session.mount("https://", Adapter())
            return session.request(method, url, timeout=REQUEST_SECONDS, **options)

    def client_options(self) -> dict[str, Any]:
        """The options that kafka-python's consumer, producer and admin client share."""
        if self.tokens is not None:
            # Inside the client, a failure would look like a broker that does not answer.
            self.tokens.token()
        return {
            "sasl_oauth_token_provider": self.tokens,
            "bootstrap_servers": list(self.servers),
            "client_id": "offscript",
            "bootstrap_timeout_ms": CONNECT_TIMEOUT_MS,
            "reconnect_backoff_max_ms": 2_000,
            "security_protocol": self.security_protocol,
            "ssl_context": self.tls() if self.security_protocol.endswith("SSL") else None,
            "ssl_check_hostname": self.check_hostname,
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }

    def consumer(self, **options: Any) -> KafkaConsumer:
        # The client has no option for how it parses records.
        memory_records.DefaultRecordBatch = _LenientBatch
        reading = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
        consumer = KafkaConsumer(**self.client_options() | reading | options, enable_auto_commit=False)
        # It ignores this as an option, and would bring a deleted topic back with the broker's defaults.
        consumer._cluster.config["allow_auto_create_topics"] = False
        return consumer

    def tls(self, *, check_hostname: bool = False) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            context.check_hostname = check_hostname or self.check_hostname
            if self.cert_file is not None:
                context.load_cert_chain(self.cert_file, self.key_file, self.key_password or "")
        except OSError as error:
            files = ", ".join(str(f) for f in (self.ca_file, self.cert_file, self.key_file) if f)
            raise OffscriptError(f"Cannot load the TLS files for Kafka ({files}): {error}.") from None
        return context

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the client's errors into one sentence each."""
        where, protocol = ",".join(self.servers), self.security_protocol
        try:
            yield
        except errors.SaslAuthenticationFailedError:
            raise Unavailable(f"Kafka at {where} refused the SASL credentials.") from None
        except (errors.KafkaTimeoutError, errors.KafkaConnectionError):
            advice = "check the address, that the broker is up, and the TLS and SASL settings"
            raise Unavailable(f"Cannot reach Kafka at {where} over {protocol}: {advice}.") from None
        except errors.KafkaError as error:
            raise Unavailable(f"Kafka at {where} answered: {str(error).rstrip('.')}.") from None


def publish(
    cluster: Cluster,
    topic: str,
    messages: Iterable[tuple[bytes | None, bytes]],
    content_type: str = "application/json",
) -> int:
    """Send (key, value) pairs, and return their count once the broker has acknowledged them all."""
    failures: list[Exception] = []
    count, headers = 0, [("content-type", content_type.encode())]
    with cluster.explained():
        producer = KafkaProducer(
            **cluster.client_options(),
            acks="all",
            linger_ms=20,
            compression_type="gzip",
            max_block_ms=CONNECT_TIMEOUT_MS,
            request_timeout_ms=CONNECT_TIMEOUT_MS,
            delivery_timeout_ms=2 * CONNECT_TIMEOUT_MS,
            max_request_size=limits.RECORD_BYTES + 1024,
        )
        try:
            for key, value in messages:
                producer.send(topic, value, key=key, headers=headers).add_errback(failures.append)
                count += 1
                # The client's queue has no bound of its own.
                if count % 5_000 == 0:
                    producer.flush()
                if failures:
                    break
            producer.flush()
        finally:
            producer.close(timeout=5)
        if failures:
            raise failures[0]
    return count
