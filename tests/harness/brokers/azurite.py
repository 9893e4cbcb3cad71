"""Azurite's queue service, with one account whose key is new."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from pathlib import Path
from xml.sax.saxutils import escape

from azure.storage.queue import QueueServiceClient, generate_queue_sas
from urllib3 import PoolManager

from tests.harness.brokers.broker import USER, Broker, Message, installed, program
from tests.harness.certificates import Authority
from tests.harness.clients import ROOT
from tests.harness.ports import HOST, free_ports

SENDERS = 8


class Azurite(Broker):
    """It has one listener, so with an authority it takes nothing but TLS. Bodies are text."""

    mqtype = "azure-storage-queue"
    ready_line = "successfully listens"

    def __init__(self, folder: Path, authority: Authority | None = None) -> None:
        super().__init__(folder, authority)
        self.password = base64.b64encode(self.password.encode()).decode()
        (self.port,) = free_ports(1)
        self.endpoint = f"{'https' if authority else 'http'}://{HOST}:{self.port}/{USER}"
        self._taken: dict[str, list[Message]] = defaultdict(list)
        self._trust = str(authority.certificate) if authority else None
        self._service = QueueServiceClient.from_connection_string(
            self.connection,
            connection_verify=self._trust or True,
            use_env_settings=False,
            retry_total=0,
            # Node.js closes a connection that has been idle for 5 s, under a request that is on
            # its way. A retry could take messages twice, so no connection is kept.
            headers={"Connection": "close"},
        )

    @property
    def connection(self) -> str:
        return f"AccountName={USER};AccountKey={self.password};QueueEndpoint={self.endpoint}"

    @property
    def _env(self) -> dict[str, str]:
        return {"AZURITE_ACCOUNTS": f"{USER}:{self.password}"}

    def _prepare(self) -> Sequence[str | Path]:
        command = [program("node"), installed(ROOT / "node_modules/.bin/azurite-queue")]
        flags = f"--queueHost {HOST} --queuePort {self.port} --silent --disableTelemetry".split()
        if self.identity:
            flags += ["--cert", str(self.identity.certificate), "--key", str(self.identity.key)]
        # The Python client is newer than any Azurite that runs on Node.js 20.
        return [*command, *flags, "--skipApiVersionCheck"]

    def settings(self) -> dict[str, str]:
        if self.authority:
            return {"endpoint": self.endpoint}
        return {"connection": self.connection}

    def credentials(self) -> dict[str, str]:
        assert self.authority
        trust = self.authority.certificate.read_text()
        return {"ca": trust, "accountName": USER, "accountKey": self.password}

    def create(self, *topics: str, partitions: int = 1) -> None:
        for topic in topics:
            self._service.create_queue(topic)

    def publish(self, topic: str, messages: Iterable[Message]) -> None:
        """In no order. Through the SDK, a message would cost as much CPU again as Azurite's."""
        expiry = datetime.now(timezone.utc) + timedelta(hours=1)
        signature = generate_queue_sas(USER, topic, self.password, permission="a", expiry=expiry)

        def send(message: Message) -> None:
            text = escape(message.body.decode())
            body = f"<QueueMessage><MessageText>{text}</MessageText></QueueMessage>".encode()
            query = signature + (f"&messagettl={message.lifetime}" if message.lifetime else "")
            answer = pool.request("POST", f"{self.endpoint}/{topic}/messages?{query}", body)
            if answer.status != 201:
                raise RuntimeError(f"Azurite gave {answer.status}: {answer.data!r}")

        with (
            PoolManager(maxsize=SENDERS, ca_certs=self._trust, retries=False, timeout=60) as pool,
            ThreadPoolExecutor(SENDERS) as senders,
        ):
            list(senders.map(send, messages))

    def read(self, topic: str) -> list[Message]:
        """A peek shows only 32, so this hides them for a day and remembers them."""
        queue = self._service.get_queue_client(topic)
        found = queue.receive_messages(messages_per_page=32, visibility_timeout=86400)
        self._taken[topic] += [Message((each.content or "").encode()) for each in found]
        return list(self._taken[topic])

    def has_visible(self, topic: str) -> bool:
        """Whether it has a message that no consumer holds."""
        return bool(self._service.get_queue_client(topic).peek_messages())

    def backlog(self, topic: str, consumer: str) -> int:
        properties = self._service.get_queue_client(topic).get_queue_properties()
        return properties.approximate_message_count or 0
