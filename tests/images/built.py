"""What the Dockerfiles build. `make test-images` names this file, and `make test` leaves it out."""

import http.client
import json
import os
import shutil
import socket
from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.images.engine import (
    PATIENCE_SECONDS,
    POD_ADDRESSES,
    ROOT,
    Container,
    Registry,
    pod_network,
    run,
)

FISSIONS_FETCHER = "65532:65532"
# OpenShift gives each namespace a uid, which no image has a name for.
ASSIGNED = "1000770000:0"
RUNTIME_PORT = 8888


@dataclass
class Language:
    example: str
    answer: str = "Hello, world!"
    entry_point: str = ""
    target: str = "/"
    body: str = ""


LANGUAGES = {
    "python": Language("python/slug", "hello-world", "main.main"),
    "python-fastapi": Language("python/fastapi_orders.py", '"count":1', body='{"item": "tea"}'),
    "node": Language("nodejs/duration", "7200000", target="/?text=2h"),
    "php": Language("php/greeter", entry_point="index.php::handler"),
    "dotnet": Language("csharp/greeter"),
    "go": Language("go/hello.go", entry_point="Handler"),
    "rust": Language("rust/hello.rs"),
    "binary": Language("binary/shout", entry_point="main.sh"),
}

any_user = pytest.mark.parametrize("user", ["", ASSIGNED], ids=["own_user", "assigned_user"])


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with Registry(folder).running() as running:
        yield running
    shutil.rmtree(folder)


@pytest.fixture
def volume(tmp_path):
    tmp_path.chmod(0o777)
    return tmp_path


def call(host, port, target, body=""):
    with closing(http.client.HTTPConnection(host, port, timeout=PATIENCE_SECONDS)) as client:
        client.request("POST" if body else "GET", target, body or None)
        response = client.getresponse()
        return response.status, response.read().decode()


def hand_over(path, user):
    """Leaves it as Fission's fetcher does: for nobody but the fetcher's own user."""
    run("chown", "-R", user or FISSIONS_FETCHER, path)
    run("chmod", "-R", "go=", path)


def build(registry, name, user, volume):
    example = ROOT / "examples" / LANGUAGES[name].example
    (shutil.copytree if example.is_dir() else shutil.copy)(example, volume / "source")
    hand_over(volume / "source", user)
    builder = Container(registry.image(f"{name}-builder"), user, volume)
    builder.run("build", SRC_PKG="/work/source", DEPLOY_PKG="/work/deployarchive")
    hand_over(volume / "deployarchive", user)


def load(host, language):
    order = {"filepath": "/work/deployarchive", "functionName": language.entry_point}
    return call(host, RUNTIME_PORT, "/v2/specialize", json.dumps(order))


def test_every_dockerfile_is_tried_here():
    tried = {f"{name}-{part}" for name in LANGUAGES for part in ("env", "builder")}
    files = {file.stem for file in (ROOT / "packaging/images").glob("*.Dockerfile")}
    assert files == tried | {"fissile", "fetcher", "nats"}


@any_user
def test_fissile_serves(registry, user, volume):
    fissile = Container(registry.image("fissile"), user, volume)
    with pod_network(), fissile.serving(8888, "serve", "--data-dir=/work/data", "--no-confinement"):
        assert call("127.0.0.1", 8888, "/router-healthz")[0] == 200


@any_user
def test_the_fetcher_listens_and_installs_a_copy_that_runs_in_another_image(registry, user, volume):
    fetcher = Container(registry.image("fetcher"), user, volume)
    builder = Container(registry.image("binary-builder"), user, volume)
    fetcher.run(*fetcher.entry_point, "install", "/work/fetcher")
    key = {"FISSILE_FETCHER_KEY": os.urandom(32).hex()}
    with pod_network(), fetcher.serving(8000, POD_UID="a", **key):
        assert call("::1", 8000, "/absent")[0] == 404
    with (
        pod_network(),
        builder.serving(8000, "/work/fetcher", "builder", FISSILE_BUILDER="a", **key),
    ):
        for host in POD_ADDRESSES:
            assert call(host, 8000, "/readiness-healthz")[0] == 200


@any_user
def test_nats_serves_jetstream(registry, user, volume):
    nats = Container(registry.image("nats"), user, volume)
    with (
        pod_network(),
        nats.serving(4222, "--jetstream", "--store_dir=/work"),
        socket.create_connection(("::1", 4222)) as client,
        client.makefile() as lines,
    ):
        assert json.loads(lines.readline().removeprefix("INFO"))["jetstream"]


@any_user
@pytest.mark.parametrize("name", LANGUAGES)
def test_a_runtime_serves_what_its_builder_built_on_both_families(registry, name, user, volume):
    language = LANGUAGES[name]
    build(registry, name, user, volume)
    runtime = Container(registry.image(f"{name}-env"), user, volume)
    runtime.run("sh", "-c", 'touch "$HOME/file"')
    with pod_network(), runtime.serving(RUNTIME_PORT, USERFUNCVOL="/work"):
        for host in POD_ADDRESSES:
            assert load(host, language)[0] == 403
        status, text = load("::1" if user else "127.0.0.1", language)
        assert status == 200, text
        for host in POD_ADDRESSES:
            status, text = call(host, RUNTIME_PORT, language.target, language.body)
            assert status == 200 and language.answer in text, text


@pytest.mark.parametrize("name", LANGUAGES)
def test_a_runtime_listens_where_there_is_no_ipv6(registry, name, volume):
    runtime = Container(registry.image(f"{name}-env"), "", volume, ipv6=False)
    with pod_network(), runtime.serving(RUNTIME_PORT):
        assert call(POD_ADDRESSES[0], RUNTIME_PORT, "/healthz")[0] == 200
        with pytest.raises(ConnectionRefusedError):
            call("::1", RUNTIME_PORT, "/healthz")


def test_one_tag_holds_an_image_for_each_platform(registry):
    """The Dockerfile of NATS runs nothing, so its base only has to claim to be for arm64."""
    base, bases = "docker.io/library/nats:2.11-alpine", f"{registry.address}/library/nats"
    run("buildah", "tag", base, "localhost/nats-stand-in")
    run("buildah", "manifest", "create", bases)
    try:
        for architecture in ("amd64", "arm64"):
            container = run("buildah", "from", "--pull-never", "localhost/nats-stand-in").strip()
            run("buildah", "config", f"--arch={architecture}", container)
            run("buildah", "commit", "--rm", f"--manifest={bases}", container)
        run("buildah", "manifest", "push", "--all", bases, f"docker://{bases}:2.11-alpine")
        # The second time must replace the list, and not add to it.
        for _ in range(2):
            registry.publish("nats", "TAG=both", "PLATFORMS=linux/amd64,linux/arm64")
    finally:
        run("buildah", "manifest", "rm", bases)
        run("buildah", "tag", "localhost/nats-stand-in", base)
    listed = registry.manifest("nats", "both")["manifests"]
    assert sorted(entry["platform"]["architecture"] for entry in listed) == ["amd64", "arm64"]
