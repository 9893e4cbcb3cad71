"""SeaweedFS as an S3 service: one process on free loopback ports, which wants credentials."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.harness.clients import ROOT, fetch, wait_until
from tests.harness.ports import free_ports

BUCKET = "archives"
PARTS = ("master", "volume", "filer", "s3")
ONE_VOLUME = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}


class Seaweed:
    """It has the bucket `BUCKET`, and keeps its data in `folder`."""

    def __init__(self, folder: Path) -> None:
        program = shutil.which("weed", path=f"{ROOT}/.tools/bin:{os.environ['PATH']}")
        if not program:
            raise RuntimeError("weed is missing; run: scripts/setup test")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._keys = {"accessKey": "fissile", "secretKey": secrets.token_hex(16)}
        identity = {"name": "fissile", "credentials": [self._keys], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.{port}" for part in PARTS for port in ("port", "port.grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        flags = {
            **self._ports,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": ".",
            "master.telemetry": "false",
            "master.peers": "none",  # Otherwise it waits for an election.
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer": "true",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [program, "server", *(f"-{name}={value}" for name, value in flags.items())]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env={"HOME": str(self.folder), **ONE_VOLUME},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(self._is_ready, "SeaweedFS")
        except BaseException:
            self.close()
            raise

    def _url(self, part: str) -> str:
        return f"http://127.0.0.1:{self._ports[f'{part}.port']}"

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"weed ended:\n{(self.folder / 'log').read_text()}")
        with suppress(OSError):
            # A bucket is a folder of the filer's, which takes no signature.
            return (
                fetch(self._url("s3"), "/")[0] == 403
                and fetch(self._url("filer"), f"/buckets/{BUCKET}/", "POST")[0] in (201, 409)
                and self._has_room()
            )
        return False

    def _has_room(self) -> bool:
        return fetch(self._url("master"), f"/dir/assign?collection={BUCKET}")[0] == 200

    def await_writes(self) -> None:
        """Once it has a volume, it holds writes up until 15 s after its start."""
        wait_until(self._has_room, "the end of SeaweedFS's warm-up")

    @property
    def env(self) -> dict[str, str]:
        """All that a client needs, so that it asks no metadata service."""
        return {
            "AWS_ENDPOINT": self._url("s3"),
            "AWS_ENDPOINT_URL": self._url("s3"),
            "AWS_ENDPOINT_URL_S3": self._url("s3"),
            "AWS_ACCESS_KEY_ID": self._keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": self._keys["secretKey"],
        }

    def names(self, prefix: str) -> set[str]:
        """What the bucket has right under a prefix. `.uploads` has the unfinished uploads."""
        path, headers = f"/buckets/{BUCKET}/{prefix}/?limit=10000", {"Accept": "application/json"}
        status, _, body = fetch(self._url("filer"), path, headers=headers)
        entries = None if status == 404 else json.loads(body)["Entries"]
        return {entry["FullPath"].rpartition("/")[2] for entry in entries or []}

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for part in PARTS:  # No flag moves these.
            for port in (self._ports[f"{part}.port"], self._ports[f"{part}.port.grpc"]):
                Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)
