"""One Kafka broker in KRaft mode, which is its own controller."""

import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka import TopicPartition as Place
from confluent_kafka.admin import AdminClient, NewTopic

from tests.harness.brokers.broker import USER, Broker, Message, installed, program
from tests.harness.certificates import Authority
from tests.harness.clients import ROOT, wait_until
from tests.harness.ports import HOST, free_ports

CLUSTER_ID = "Zmlzc2lsZS10ZXN0LWlkMQ"
TIMEOUT = 60
BATCH = 10_000
LOGIN = "org.apache.kafka.common.security"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
# The optimizing compiler would take longer than a test does.
JVM = ("-XX:TieredStopAtLevel=1", "-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData")
ALONE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAIN",
    "log.dirs": "data",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.dedupe.buffer.size": 2 << 20,
    "broker.heartbeat.interval.ms": 250,
}


class Kafka(Broker):
    """Its listener `PLAIN` is open. An authority adds `SASL`, over TLS, and `MUTUAL` TLS."""

    mqtype = "kafka"
    ready_line = "Kafka Server started"

    def __init__(self, folder: Path, authority: Authority | None = None) -> None:
        super().__init__(folder, authority)
        self._protocols = {"CONTROLLER": "PLAINTEXT", "PLAIN": "PLAINTEXT"}
        if authority:
            self._protocols |= {"SASL": "SASL_SSL", "MUTUAL": "SSL"}
        ports = zip(self._protocols, free_ports(len(self._protocols)), strict=True)
        self.listeners = {name: f"{HOST}:{port}" for name, port in ports}
        self._observers: dict[str, Consumer] = {}

    def _java(self, *words: str) -> list[str | Path]:
        return [program("java"), *JVM, "-cp", f"{installed(ROOT / '.tools/kafka')}/*", *words]

    def _prepare(self) -> Sequence[str | Path]:
        if not (self.folder / "data").exists():
            self._format()
        return self._java("kafka.Kafka", "server.properties")

    def _format(self) -> None:
        config = {
            **ALONE,
            **self._security(),
            "controller.quorum.voters": f"1@{self.listeners['CONTROLLER']}",
            "listeners": ",".join(map("://".join, self.listeners.items())),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
        }
        lines = (f"{key}={value}\n" for key, value in config.items())
        (self.folder / "server.properties").write_text("".join(lines))
        words = ["format", "--config", "server.properties", "--cluster-id", CLUSTER_ID]
        for mechanism in SCRAM:
            words += ["--add-scram", f"{mechanism}=[name={USER},password={self.password}]"]
        command = self._java("kafka.tools.StorageTool", *words)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"Kafka's storage was not formatted:\n{done.stdout}{done.stderr}")

    def _security(self) -> dict[str, str]:
        if not (self.authority and self.identity):
            return {}
        bundle = self.folder / "identity.pem"
        bundle.write_text(self.identity.key.read_text() + self.identity.certificate.read_text())
        logins = dict.fromkeys(SCRAM, f"{LOGIN}.scram.ScramLoginModule required;")
        logins["PLAIN"] = f'{LOGIN}.plain.PlainLoginModule required user_{USER}="{self.password}";'
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(bundle),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.authority.certificate),
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins),
            **{f"listener.name.sasl.{k.lower()}.sasl.jaas.config": v for k, v in logins.items()},
        }

    @property
    def _client_config(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.listeners["PLAIN"], "log_level": 3}

    def _connect(self) -> None:
        self._admin = AdminClient(self._client_config)
        self._producer = Producer({**self._client_config, "enable.idempotence": True})

    def _disconnect(self) -> None:
        """A client's threads end with it."""
        vars(self).pop("_admin", None)
        vars(self).pop("_producer", None)
        while self._observers:
            self._observers.popitem()[1].close()

    def _observer(self, group: str) -> Consumer:
        """It asks for offsets, and never joins its group.

        Unlike the admin client, it is made to wait for a leader or a coordinator that is not there.
        """
        if group not in self._observers:
            config = {"group.id": group, "enable.auto.commit": False}
            self._observers[group] = Consumer({**self._client_config, **config})
        return self._observers[group]

    def settings(self) -> dict[str, str]:
        return {"bootstrapServers": self.listeners["PLAIN"]}

    def credentials(self) -> dict[str, str]:
        assert self.authority
        trust = {"tls": "enable", "ca": self.authority.certificate.read_text()}
        login = {"sasl": "scram_sha512", "username": USER, "password": self.password}
        return {"bootstrapServers": self.listeners["SASL"], **trust, **login}

    def create(self, *topics: str, partitions: int = 1, **config: str) -> None:
        new = [NewTopic(topic, partitions, config=config) for topic in topics]
        for created in self._admin.create_topics(new).values():
            created.result(TIMEOUT)
        for topic in topics:
            self._ends(topic)

    def publish(self, topic: str, messages: Iterable[Message]) -> None:
        errors: list[object] = []

        def confirm() -> None:
            if self._producer.flush(TIMEOUT) or any(errors):
                raise RuntimeError(f"Kafka did not confirm: {next(filter(None, errors), 'late')}")
            errors.clear()

        for count, message in enumerate(messages, 1):
            self._producer.produce(
                topic,
                None if message.is_tombstone else message.body,
                message.key,
                -1 if message.partition is None else message.partition,
                on_delivery=lambda error, _: errors.append(error),
                headers=dict(message.headers),
            )
            if count % BATCH == 0:
                confirm()
        confirm()

    def _ends(self, topic: str) -> dict[int, int]:
        """Each partition's next offset. They have no leader for a moment after their creation."""

        def ask() -> dict[int, int] | None:
            partitions = self._admin.list_topics(topic, TIMEOUT).topics[topic].partitions
            marks = self._observer("reader").get_watermark_offsets
            with suppress(KafkaException):
                return {number: marks(Place(topic, number), TIMEOUT)[1] for number in partitions}
            return None

        return wait_until(ask, f"the partitions of {topic}")

    def read(self, topic: str) -> list[Message]:
        ends = self._ends(topic)
        if not (count := sum(ends.values())):
            return []
        # Closing waits for the fetch that is under way.
        config = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        consumer = Consumer({**self._client_config, **config})
        try:
            consumer.assign([Place(topic, number, 0) for number in ends])
            records: list[Any] = consumer.consume(count, TIMEOUT)
        finally:
            consumer.close()
        if len(records) < count or any(record.error() for record in records):
            raise RuntimeError(f"{topic} has {count} records, which could not all be read")
        return [
            Message(
                record.value() or b"",
                {name: (value or b"").decode() for name, value in record.headers() or []},
                record.key(),
                record.partition(),
                is_tombstone=record.value() is None,
            )
            for record in records
        ]

    def backlog(self, topic: str, consumer: str) -> int:
        ends = self._ends(topic)

        def ask() -> list[Place] | None:
            """The coordinator takes a moment to load after a start."""
            with suppress(KafkaException):
                return self._observer(consumer).committed([Place(topic, n) for n in ends], TIMEOUT)
            return None

        committed = wait_until(ask, f"the offsets of {consumer}")
        return sum(ends[at.partition] - max(at.offset, 0) for at in committed)
