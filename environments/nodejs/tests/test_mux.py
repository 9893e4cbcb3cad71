"""The Node.js runtime's side of the link."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from mux_client import load
from mux_conformance import KEY, Conformance, Trailers

TESTS = Path(__file__).parent
BEARER = "bearer"


class TestNodejs(Conformance, Trailers):
    @contextlib.contextmanager
    def launch(self, folder, listener, key, slots):
        variables = {
            "PATH": os.environ["PATH"],
            "FISSILE_LISTEN_FD": str(listener.fileno()),
            "FISSILE_SPECIALIZE_KEY": BEARER,
        }
        command = ["node", TESTS.parent / "runtime/main.cjs"]
        with subprocess.Popen(command, env=variables, pass_fds=[listener.fileno()]) as process:
            try:
                function = str(TESTS / "conformance-function.cjs")
                offers = load(listener.getsockname(), key, slots, BEARER, filepath=function)
                assert offers == "key, mux"
                yield process
            finally:
                process.kill()

    def test_on_a_unix_socket_both_ends_are_the_loopback_address(self, one):
        over_http = json.loads(one.get("/?do=ends", X_Fissile_Key=KEY)[2])
        assert over_http == one.link().ask("ends").json == ["127.0.0.1"] * 3
