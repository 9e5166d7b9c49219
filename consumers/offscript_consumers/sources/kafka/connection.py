"""How to reach a cluster."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kafka import KafkaConsumer, errors

from offscript_consumers.errors import OffscriptError, Unavailable
from offscript_consumers.records import Record
from offscript_consumers.sources.avro import SchemaRegistry
from offscript_consumers.sources.kafka.tokens import AmazonIam, ClientCredentials

CONNECT_TIMEOUT_MS = 10_000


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
    tokens: AmazonIam | ClientCredentials | None = None
    # Whether the mapping uses records' keys. If not, the registry is never asked for a key's schema.
    reads_keys: bool = True

    def unframing(self) -> Callable[[Record], Record]:
        """What turns a record's Avro into JSON. It keeps the schemas that it has fetched."""
        if not self.schema_registry:
            return Record.with_distinct_labels
        registry = SchemaRegistry(self.schema_registry, reads_keys=self.reads_keys)
        return lambda record: registry.as_json(record).with_distinct_labels()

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
            "ssl_context": self.tls(),
            "ssl_check_hostname": self.check_hostname,
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }

    def consumer(self, **options: Any) -> KafkaConsumer:
        reading = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
        return KafkaConsumer(**self.client_options() | reading | options, enable_auto_commit=False)

    def tls(self) -> ssl.SSLContext | None:
        if not self.security_protocol.endswith("SSL"):
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            context.check_hostname = self.check_hostname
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
