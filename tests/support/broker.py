"""One real Apache Kafka node, with a plain listener and one for SASL over TLS."""

import subprocess
import uuid
from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from offscript_consumers.sources.kafka.source import POLL_MS
from tests.support.processes import ROOT, Process, free_port, missing, program
from tests.support.stubs import self_signed

JARS = ROOT / ".cache/kafka"
USER, PASSWORD = "monitor", "scram-test-password"


class Broker(Process):
    def __init__(self, folder):
        java = program("java", package="default-jre-headless")
        if not any(JARS.glob("kafka_*.jar")):
            missing("the Kafka jars are not fetched: install Maven and run make kafka")
        port, controller, secure = free_port(), free_port(), free_port()
        self.address, self.secure_address = f"127.0.0.1:{port}", f"127.0.0.1:{secure}"
        self.data = folder / "data"
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "log.dirs": self.data,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            # Each new group waits this long, by default 3 seconds. A join must still outlast a poll.
            "group.initial.rebalance.delay.ms": 2 * POLL_MS,
            "group.min.session.timeout.ms": 1000,
            # Kafka 4 refuses timestamps from the future by default, and earlier brokers do not.
            "log.message.timestamp.after.max.ms": 2**62,
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            # Kafka's own validator of unsigned tokens, which is meant for tests.
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
            ),
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._make_keystore(folder),
        }
        config = folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        run = [java, "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*"]
        user = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        formatting = [
            "format",
            "--cluster-id=b2Zmc2NyaXB0LXRlc3RzIQ",
            "--config",
            config,
            "--add-scram",
            user,
        ]
        subprocess.run([*run, "kafka.tools.StorageTool", *formatting], check=True, capture_output=True)
        super().__init__([*run, "kafka.Kafka", config], folder / "kafka.log", port)

    def __exit__(self, *_):
        # An orderly stop takes seconds, and saves nothing that is read again.
        self.kill()

    def _make_keystore(self, folder):
        (self.certificate, self.key), keystore = self_signed(folder), folder / "keystore.pem"
        keystore.write_text(self.key.read_text() + self.certificate.read_text())
        return keystore

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.address))

    def producer(self, **options):
        return closing(KafkaProducer(bootstrap_servers=self.address, linger_ms=20, **options))

    def new_topic(self, partitions=3, name=None):
        name = name or f"logs-{uuid.uuid4().hex[:8]}"
        with self.admin() as admin:
            admin.create_topics({name: {"num_partitions": partitions, "replication_factor": 1}})
            admin.wait_for_topics([name])
        return name

    def produce(self, topic, values, **options):
        """Without keys and over all partitions, as most emitters do."""
        with self.producer(**options) as producer:
            count = len(producer.partitions_for(topic))
            sent = [producer.send(topic, value, partition=n % count) for n, value in enumerate(values)]
            producer.flush()
            return [future.get() for future in sent]

    def records(self, topic):
        """All that it has now, in each partition's order."""
        with closing(KafkaConsumer(bootstrap_servers=self.address, auto_offset_reset="earliest")) as consumer:
            consumer.assign(parts := [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
            count, found = sum(consumer.end_offsets(parts).values()), []
            while len(found) < count:
                found += [record for own in consumer.poll(1_000).values() for record in own]
            return found

    def flags(self, topic):
        return {"kafka": self.address, "topic": topic, "kafka_group": f"group-{topic}"}
