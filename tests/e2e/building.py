"""Sources whose builds a test can watch and hold, and ways to ask what became of them."""

import base64
import contextlib
import io
import os
import subprocess
import zipfile

from tests.harness.clients import binary, wait_until
from tests.harness.sources import write_source

COMMAND = "python3 build.py"
PRELUDE = """
import fcntl, os, pathlib, subprocess, sys, urllib.request
say = lambda *words: print(*words, flush=True)
ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
cache, deploy = (pathlib.Path(os.environ[n]) for n in ("FISSILE_BUILD_CACHE", "DEPLOY_PKG"))
"""
FAIL = "sys.exit('main.c:3: expected a semicolon')"


def source(server, *steps, answer="v1"):
    """A zip whose build takes these steps in Python, and then makes a function with this answer."""
    function = f"def main(): return {answer!r}"
    ending = f"deploy.mkdir(); (deploy / 'main.py').write_text({function!r})"
    return server.zip({"build.py": "\n".join([PRELUDE, *steps, ending])})


def source_flags(server, *steps, **options):
    return ["--src", source(server, *steps, **options), "--buildcmd", COMMAND]


def sign(note, word="built"):
    """A step that adds a word to a note."""
    return f"ask({note.url!r}, b'{word} ')"


def wait_at(gate, word="build"):
    return f"{sign(gate.arrivals, word)}; ask({gate.opening.url + '?wait'!r})"


def leave_a_child(name):
    """A step that starts a process which holds a lock for as long as it lives."""
    return (
        f"lock = open(cache / {name!r}, 'w'); fcntl.flock(lock, fcntl.LOCK_EX)\n"
        "subprocess.Popen(['sleep', '100'], stdin=lock)"
    )


def outlive_the_child(name):
    """A step that fails unless that process and its parent end soon."""
    return (
        "import signal; signal.alarm(30)\n"
        f"fcntl.flock(open(cache / {name!r}, 'w'), fcntl.LOCK_EX); (cache / {name!r}).unlink()"
    )


def literal(path):
    return {"type": "literal", "literal": base64.b64encode(path.read_bytes()).decode()}


def submit(server, name, path, env="python", annotations=None):
    """Makes a package as `kubectl` would: with a spec, and no status."""
    spec = {"environment": {"name": env}, "source": literal(path), "buildcmd": COMMAND}
    metadata = {"name": name, "annotations": annotations or {}}
    server.create("packages", {"metadata": metadata, "spec": spec})


def build_status(server, package):
    return server.read(f"packages/{package}").get("status", {})


def await_build(server, package, state):
    def reached():
        status = build_status(server, package)
        return status if status.get("buildstatus") == state else None

    return wait_until(reached, f"the build status {state}")


def download(server, verb, package):
    path = server.write("download", b"")
    server.cli("pkg", verb, "--name", package, "--output", path)
    return path.read_bytes()


def files_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def folder_of(server, files, name="app"):
    root = server.write("unused", b"").with_name(name)
    write_source(root, files)
    return root


@contextlib.contextmanager
def in_background(server, *words):
    """Gives a running command, and a function that reads all that it has printed."""
    log = server.write("printed", b"")
    with log.open("w") as out:
        env = os.environ | server.client_env
        process = subprocess.Popen([binary(), *words], env=env, stdout=out, stderr=out)
    try:
        yield process, log.read_text
    finally:
        process.kill()
        process.wait()


def publish(server, name, *flags):
    """A function that is served at `/<name>`."""
    server.cli("fn", "create", "--name", name, *flags)
    server.route(name)


def text_of(server, path, **options):
    status, _, body = server.get(path, **options)
    assert status == 200, (status, body)
    return body.decode()
