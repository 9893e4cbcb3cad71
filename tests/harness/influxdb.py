"""InfluxDB 1.x with an account. It keeps its data and its port over a restart."""

import json
import os
import secrets
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tests.harness.brokers.broker import USER, program
from tests.harness.clients import fetch, wait_until
from tests.harness.ports import HOST, free_ports


class InfluxDb:
    def __init__(self, folder: Path, host: str = HOST) -> None:
        self._folder = folder
        port, backup_port = free_ports(2)
        self.url = f"http://{host}:{port}"
        self.account = {"username": USER, "password": f"{secrets.token_hex(8)}&= :"}
        self._settings = {
            "REPORTING_DISABLED": "true",
            "MONITOR_STORE_ENABLED": "false",
            "BIND_ADDRESS": f"{HOST}:{backup_port}",
            "HTTP_BIND_ADDRESS": f"{host}:{port}",
            "HTTP_AUTH_ENABLED": "true",
            "META_DIR": str(folder / "meta"),
            "DATA_DIR": str(folder / "data"),
            "DATA_WAL_DIR": str(folder / "wal"),
        }
        self.start()
        try:
            password = self.account["password"]
            self.query(f"CREATE USER {USER} WITH PASSWORD '{password}' WITH ALL PRIVILEGES")
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        env = {**os.environ, **{f"INFLUXDB_{key}": value for key, value in self._settings.items()}}
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [program("influxd"), "run", "-config", os.devnull], env=env, stdout=log, stderr=log
            )
        try:
            wait_until(self._answers, "InfluxDB")
        except BaseException:
            self.close()
            raise

    def _answers(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"influxd ended:\n{(self._folder / 'log').read_text()}")
        with suppress(ConnectionError):
            return fetch(self.url, "/ping")[0] == 204
        return False

    def query(self, statement: str, database: str = "") -> list[dict[str, Any]]:
        """The rows, each by its columns."""
        login = {"u": self.account["username"], "p": self.account["password"]}
        path = f"/query?{urlencode({'q': statement, 'db': database, **login})}"
        status, _, body = fetch(self.url, path, "POST")
        if status != 200 or "error" in (result := json.loads(body)["results"][0]):
            raise RuntimeError(f"{statement}: {status} {body!r}")
        return [
            dict(zip(series["columns"], row, strict=True))
            for series in result.get("series", [])
            for row in series["values"]
        ]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
