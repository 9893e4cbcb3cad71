"""The crate `fission-rust` on the multiplexed link."""

import contextlib
import functools
import os
import subprocess
from pathlib import Path

from mux_conformance import Conformance, Trailers

from tests.harness.clients import ROOT


@functools.cache
def program():
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "fission-rust"
    manifest = Path(__file__).parent / "conformance/Cargo.toml"
    options = ["--quiet", "--locked", "--manifest-path", manifest, "--target-dir", target]
    subprocess.run(["cargo", "build", *options], check=True)
    return target / "debug/conformance"


class TestRust(Conformance, Trailers):
    @contextlib.contextmanager
    def launch(self, folder, listener, key, slots):
        reader, writer = os.pipe()
        passed = {"FISSILE_SOCKET_FD": listener.fileno(), "FISSILE_OFFER_FD": writer}
        env = os.environ | {name: str(number) for name, number in passed.items()}
        env["FISSILE_CALL_KEY"] = key
        with subprocess.Popen([program()], env=env, pass_fds=passed.values()) as process:
            os.close(writer)
            try:
                with open(reader, "rb") as ready:
                    assert ready.read(1) == b"m"
                yield process
            finally:
                process.kill()
