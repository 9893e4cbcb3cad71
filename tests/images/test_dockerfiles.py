"""What can be told of the images without building them. built.py has the rest."""

import json
import os
import re
import subprocess

import pytest

from tests.images.engine import ROOT, run

DOCKERFILES = sorted((ROOT / "packaging/images").glob("*.Dockerfile"))
each_dockerfile = pytest.mark.parametrize("file", DOCKERFILES, ids=lambda file: file.stem)


def instructions(file, name):
    return re.findall(rf"^{name} (\S+)", file.read_text(), re.MULTILINE)


@each_dockerfile
def test_a_base_names_its_registry_as_podman_needs(file):
    for base in instructions(file, "FROM"):
        assert re.match(r"scratch$|\w+(\.\w+)+/", base)


@each_dockerfile
def test_what_is_copied_exists(file):
    for source in instructions(file, "COPY"):
        assert source.startswith("--from") or (ROOT / source).exists()


@each_dockerfile
def test_the_user_is_the_charts_or_else_that_of_fissions_fetcher(file):
    uid = 10001 if file.stem in ("fissile", "nats") else 65532
    assert instructions(file, "USER") == [f"{uid}:{uid}"]


@each_dockerfile
def test_a_runtime_repeats_its_entry_point_for_pods_with_several_instances(file):
    stage = file.read_text().rpartition("\nFROM ")[2]
    settings = " ".join(re.findall(r"^ENV (.*)", stage, re.MULTILINE)).split()
    variables = dict(setting.partition("=")[::2] for setting in settings)
    if file.stem.endswith("-env"):
        (entry_point,) = re.findall(r"^ENTRYPOINT (.*)", stage, re.MULTILINE)
        assert variables["FISSILE_RUNTIME"].split(":") == json.loads(entry_point)
    forks = file.stem in ("python-env", "python-fastapi-env")
    assert variables.get("FISSILE_FORKS") == ("1" if forks else None)


def test_an_older_checkout_does_not_ship_the_cached_program(tmp_path):
    main = tmp_path / "src/main.rs"
    main.parent.mkdir()
    main.touch()
    (tmp_path / "Cargo.toml").write_text('[package]\nname = "say"\nedition = "2024"\n')
    run("cargo", "generate-lockfile", "--offline", cwd=tmp_path)

    def compiled(word):
        main.write_text(f'fn main() {{ print!("{word}") }}')
        os.utime(main, (0, 0))
        run(ROOT / "scripts/compile-for-image", "dev", "say", cwd=tmp_path)
        (program,) = tmp_path.glob("target/*/debug/say")
        return run(tmp_path / "out/say"), program.stat().st_mtime_ns

    assert compiled("new")[0] == "new"
    word, built_at = compiled("old")
    assert word == "old"
    assert compiled("old") == ("old", built_at)


@pytest.fixture
def publish(tmp_path):
    """Returns the status, and the calls that a stand-in for Docker got."""
    docker = tmp_path / "docker"
    docker.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Docker version 28 || echo "$*"\n')
    docker.chmod(0o755)

    def with_settings(**settings):
        variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "REGISTRY": "r", "TAG": "1"}
        ran = subprocess.run(
            ROOT / "scripts/publish-images", env=variables | settings, capture_output=True
        )
        return ran.returncode, ran.stdout.decode().splitlines()

    return with_settings


def test_every_image_is_built_and_pushed(publish):
    status, calls = publish()
    assert status == 0
    assert calls[1::2] == [f"push r/{file.stem}:1" for file in DOCKERFILES]


@pytest.mark.parametrize(("push", "output"), [("yes", "--push"), ("no", "--load")])
def test_docker_builds_for_other_platforms_with_buildx(publish, push, output):
    platforms = "linux/amd64,linux/arm64"
    named = "--tag r/nats:1 --file packaging/images/nats.Dockerfile"
    call = f"buildx build --platform {platforms} {output} {named} ."
    assert publish(IMAGES="nats", PLATFORMS=platforms, PUSH=push) == (0, [call])


def test_an_unknown_name_is_refused_before_anything_is_built(publish):
    assert publish(IMAGES="nats cobol-env") == (1, [])
