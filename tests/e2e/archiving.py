"""Archives and packages through the API, where the CLI's own checks do not come first."""

import base64
import hashlib
import http.client
import json
import random
from urllib.parse import urlsplit

from tests.e2e.install import INLINE_LIMIT
from tests.harness.clients import fetch, wait_until

COPY = 'mkdir -p "$DEPLOY_PKG" && cp -R "$SRC_PKG"/. "$DEPLOY_PKG"'
BUILD = ["--buildcmd", "sh build.sh"]


def saying(text):
    return f"def main():\n    return {text!r}\n"


def source_zip(install, text, script=COPY):
    """What `BUILD` makes a function of. It is too large to be inline, and unlike any other."""
    ballast = random.randbytes(INLINE_LIMIT)
    return install.zip({"main.py": saying(text), "build.sh": script, "ballast": ballast})


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def bearer(install):
    return {"Authorization": f"Bearer {install.token}"}


def request(install, method, path, body=None):
    return fetch(install.addresses["control"], path, method, body, bearer(install))


def upload(install, content):
    """The archive, as it goes into a package."""
    status, _, answer = request(install, "POST", "/v2/archives", content)
    assert status == 201, answer
    return json.loads(answer)


def inline(content):
    return {"type": "literal", "literal": base64.b64encode(content).decode()}


def stored(install):
    return set(json.loads(request(install, "GET", "/v2/archives")[2]))


def begin_upload(install, content):
    """A connection that has sent all of an upload but its last byte."""
    connection = http.client.HTTPConnection(
        urlsplit(install.addresses["control"]).netloc, timeout=60
    )
    headers = {**bearer(install), "Content-Length": str(len(content))}
    connection.request("POST", "/v2/archives", content[:-1], headers)
    return connection


def drafts(install):
    """The files of the uploads in progress, on one machine."""
    return list((install.data / "archives/incoming").iterdir())


def package(install, name, **spec):
    environment = {"name": "python", "namespace": install.namespace}
    return {"metadata": {"name": name}, "spec": {"environment": environment, **spec}}


def await_build(install, name):
    """The package's status, once its build has ended."""

    def ended():
        status = install.read(f"packages/{name}").get("status", {})
        return status if status.get("buildstatus") in ("succeeded", "failed") else None

    return wait_until(ended, f"the build of {name}", 120)


def archive_id(install, name, part):
    return install.read(f"packages/{name}")["spec"][part]["checksum"]["sum"]


def serve_package(install, name):
    """A function and a route with the package's name."""
    install.cli("fn", "create", "--name", name, "--pkg", name, "--entrypoint", "main.main")
    install.route(name)


def answer(install, name):
    status, _, body = install.get(f"/{name}")
    assert status == 200, body
    return body.decode()
