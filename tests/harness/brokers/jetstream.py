"""nats-server with JetStream. A topic is a subject, and a stream of the same name."""

import asyncio
import json
import ssl
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import nats
from nats.js.api import ConsumerConfig
from nats.js.errors import NotFoundError

from tests.harness.brokers.broker import USER, Broker, Message, program
from tests.harness.certificates import Authority
from tests.harness.ports import HOST, free_ports

BATCH = 2000
TIMEOUT = 60


class JetStream(Broker):
    """It has one listener, so with an authority it takes nothing but TLS."""

    mqtype = "nats-jetstream"
    ready_line = "Server is ready"

    def __init__(self, folder: Path, authority: Authority | None = None, host: str = HOST) -> None:
        super().__init__(folder, authority)
        (self.port,) = free_ports(1)
        self._address = f"{host}:{self.port}"
        self.url = f"nats://{self._address}"
        self._loop: asyncio.AbstractEventLoop | None = None

    def _prepare(self) -> Sequence[str | Path]:
        # The client answers pings only while it is in use.
        config: dict[str, Any] = {"listen": self._address, "ping_max": 1000}
        config["jetstream"] = {"store_dir": str(self.folder)}
        if self.identity:
            files = {"cert_file": self.identity.certificate, "key_file": self.identity.key}
            config["tls"] = {**files, "timeout": TIMEOUT}
            config["authorization"] = {"user": USER, "password": self.password, "timeout": TIMEOUT}
        (self.folder / "nats.conf").write_text(json.dumps(config, default=str, indent=1))
        return [program("nats-server"), "--config", "nats.conf"]

    def _connect(self) -> None:
        options: dict[str, Any] = {"allow_reconnect": False, "connect_timeout": TIMEOUT}
        if self.authority:
            trust = ssl.create_default_context(cafile=self.authority.certificate)
            options |= {"tls": trust, "user": USER, "password": self.password}
        loop = asyncio.new_event_loop()
        self._run = loop.run_until_complete
        self._client = self._run(nats.connect(self.url, **options))
        self._streams = self._client.jetstream(timeout=TIMEOUT)
        self._loop = loop

    def _disconnect(self) -> None:
        if loop := self._loop:
            self._loop = None
            self._run(self._client.close())
            loop.close()

    def settings(self) -> dict[str, str]:
        return {"natsServer": self.url}

    def credentials(self) -> dict[str, str]:
        assert self.authority
        trust = {"tls": "enable", "ca": self.authority.certificate.read_text()}
        return {**trust, "username": USER, "password": self.password}

    def create(self, *topics: str, partitions: int = 1, **limits: Any) -> None:
        for topic in topics:
            self._run(self._streams.add_stream(name=topic, subjects=[topic], **limits))

    def add_consumer(self, topic: str, name: str, **settings: Any) -> None:
        self._run(self._streams.add_consumer(topic, ConsumerConfig(durable_name=name, **settings)))

    def limit_requests(self, topic: str, name: str, max_bytes: int) -> None:
        """Adds a consumer with a setting that the client has no field for."""
        config = {"durable_name": name, "ack_policy": "explicit", "max_bytes": max_bytes}
        request = json.dumps({"stream_name": topic, "config": config}).encode()
        subject = f"$JS.API.CONSUMER.DURABLE.CREATE.{topic}.{name}"
        answer = json.loads(self._run(self._client.request(subject, request, TIMEOUT)).data)
        if "error" in answer:
            raise RuntimeError(f"NATS refused the consumer: {answer['error']}")

    def consumers(self, topic: str) -> dict[str, ConsumerConfig]:
        return {info.name: info.config for info in self._run(self._streams.consumers_info(topic))}

    def publish(self, topic: str, messages: Iterable[Message]) -> None:
        async def send(batch: Sequence[Message]) -> None:
            """A stream stores a connection's messages in order, so the last confirms the rest."""
            *others, last = batch
            for each in others:
                await self._client.publish(topic, each.body, headers=dict(each.headers) or None)
            await self._streams.publish(topic, last.body, headers=dict(last.headers) or None)

        rest = iter(messages)
        while batch := list(islice(rest, BATCH)):
            self._run(send(batch))

    def _count(self, topic: str) -> int:
        return self._run(self._streams.stream_info(topic)).state.messages

    def read(self, topic: str) -> list[Message]:
        async def receive(count: int) -> list[Message]:
            subscription = await self._streams.subscribe(topic, ordered_consumer=True)
            found = [await subscription.next_msg(TIMEOUT) for _ in range(count)]
            await subscription.unsubscribe()
            return [Message(each.data, each.headers or {}) for each in found]

        count = self._count(topic)
        return self._run(receive(count)) if count else []

    def backlog(self, topic: str, consumer: str) -> int:
        try:
            info = self._run(self._streams.consumer_info(topic, consumer))
        except NotFoundError:
            return self._count(topic)
        return (info.num_pending or 0) + (info.num_ack_pending or 0)
