"""Several instances in one pod: each is a process with its own code, secrets and log."""

import base64
from pathlib import Path

import pytest

from tests.cluster.lifecycle import replace_executor
from tests.cluster.owned import ready_pods, restarts
from tests.e2e.building import text_of
from tests.e2e.confining import landlock_version
from tests.e2e.install import BROKEN, EXAMPLES, assert_refused
from tests.e2e.logs import await_line, log, say
from tests.e2e.traffic import call, send
from tests.harness.clients import wait_until
from tests.harness.kubernetes import OutOfReach

INSIDER = Path(__file__).with_name("insider.py")
ONE = ("--concurrency", "1", "--idletimeout", "3600")
# By image, a function that answers with the file at FILE.
READERS = {
    "nodejs": (
        "reader.js",
        'module.exports = async () => ({ status: 200, body: require("fs").readFileSync("FILE") });',
    ),
    "go": (
        "reader.go",
        'package main\nimport ("net/http"; "os")\n'
        "func Handler(w http.ResponseWriter, r *http.Request) {\n"
        '\ttext, _ := os.ReadFile("FILE")\n\tw.Write(text)\n}\n',
    ),
    "python-fastapi": (
        "reader.py",
        "from fastapi import Response\ndef main(_): return Response(open('FILE').read())",
    ),
    "php": ("reader.php", "<?php echo file_get_contents('FILE');"),
    "binary": ("reader.sh", "#!/bin/sh\ncat FILE\n"),
}


def add_environment(site, name, count, image="python"):
    site.add_environment(name, "--poolsize", "1", "--instances-per-pod", str(count), image=image)


def deploy_some(site, env, count, flags=ONE):
    names = [f"{env}-{index}" for index in range(count)]
    for name in names:
        site.deploy(name, *flags, env=env, code=site.probe(name))
    return names


def deploy_with_secret(site, name, env, code):
    """Its secret and its config map have its name, and a `key` whose value ends in that."""
    for kind in ("secret", "configmap"):
        site.cli(kind, "create", "--name", name, "--from-literal", f"key={kind} of {name}")
    given = ["--secret", name, "--configmap", name, "--env-from-secret", f"{name}/key:OWN"]
    site.deploy(name, *ONE, *given, env=env, code=code)


def instance(site, function):
    """Its one instance's full name."""
    (listed,) = site.read(f"functions/{function}/pods")
    return listed["name"]


def pods_of(site, *functions):
    return set().union(*map(site.instances, functions))


@pytest.fixture(scope="module")
def shared(site):
    """An environment whose one pod has room for all its tests' functions."""
    add_environment(site, "shared", 20)
    return "shared"


@pytest.fixture(scope="module")
def neighbours(site, shared):
    names = [f"{word}-{site.namespace}" for word in ("left", "right")]
    for name in names:
        code = site.write("insider.py", f"{INSIDER.read_text()}# {name}\n")
        deploy_with_secret(site, name, shared, code)
    assert len(pods_of(site, *names)) == 1
    return names


def test_each_is_a_process_with_its_own_code_variables_and_folders(site, neighbours):
    left, right = seen = [call(site, name) for name in neighbours]
    assert left["process"] != right["process"]
    for variable in ("HOME", "TMPDIR", "FISSILE_SECRETS_DIR", "FISSILE_CONFIGS_DIR"):
        assert left["variables"][variable] != right["variables"][variable]
    for name, facts in zip(neighbours, seen, strict=True):
        assert call(site, name, read=facts["code"])["text"].endswith(f"# {name}\n")
        assert facts["variables"]["OWN"] == f"secret of {name}"
        for kind, folder in (("secret", "secrets"), ("configmap", "configs")):
            for root in (f"/{folder}", facts["variables"][f"FISSILE_{folder.upper()}_DIR"]):
                path = f"{root}/{site.namespace}/{name}/key"
                assert call(site, name, read=path)["text"] == f"{kind} of {name}"


def test_none_reads_a_neighbours_code_secrets_or_variables(site, neighbours):
    if not landlock_version():
        raise OutOfReach("the kernel has no Landlock")
    name, other = neighbours
    theirs, file = call(site, other), f"{site.namespace}/{other}/key"
    assert call(site, name, read=f"/secrets/{file}")["text"] is None
    for path in (
        theirs["code"],
        f"{theirs['variables']['FISSILE_SECRETS_DIR']}/{file}",
        f"{theirs['variables']['FISSILE_CONFIGS_DIR']}/{file}",
        f"/proc/{theirs['process']}/environ",
        f"/proc/{theirs['process']}/fd/1000/{other}/key",
    ):
        assert call(site, other, read=path)["text"]
        assert call(site, name, read=path)["text"] is None, path
    assert other not in str(call(site, name))


def test_none_has_the_key_of_the_fetcher_in_its_container(site, neighbours):
    key = base64.b64decode(site.objects.get("secrets", "fissile-fetcher")["data"]["key"]).decode()
    assert key not in str(call(site, neighbours[0]))
    assert call(site, neighbours[0], post="http://127.0.0.1:8000/v1/holdings")["status"] == 401


def test_logs_are_told_apart_and_a_crash_leaves_the_rest_alone(site, shared, name):
    steady, crashing = names = f"{name}-steady", f"{name}-crashing"
    for each in names:
        code = site.probe(on_load=f"print('loading {each}', flush=True)")
        site.deploy(each, *ONE, env=shared, code=code)
    (pod,) = pods_of(site, *names)
    for each in names:
        assert say(site, each, f"from {each}")["instance"] == instance(site, each)
    for each in names:
        assert log(site, each) == [f"loading {each}", f"from {each}"]

    kept, lost = (instance(site, each) for each in names)
    assert send(site, crashing, "POST", say="last words", exit=3).status == 502
    assert await_line(site, crashing, "last words")["instance"] == lost
    await_line(site, crashing, "exited with status 3")
    assert call(site, crashing, method="POST")["instance"] == pod
    assert call(site, steady, method="POST")["instance"] == pod
    assert instance(site, steady) == kept
    assert log(site, steady) == [f"loading {steady}", f"from {steady}"]
    assert list(restarts([site.objects.get("pods", pod)]).values()) == [0]


def test_code_that_does_not_load_is_reported_and_leaves_the_pod(site, shared, neighbours, name):
    before = [instance(site, each) for each in neighbours]
    code = ["--env", shared, "--code", site.probe(on_load=BROKEN)]
    assert_refused(site.run("fn", "create", "--name", name, *code), "no database")
    for each in neighbours:
        call(site, each)
    assert [instance(site, each) for each in neighbours] == before


@pytest.mark.alone
def test_a_pod_is_filled_before_the_next_and_ends_with_its_last_instance(site, name):
    add_environment(site, name, 2)
    (warm,) = site.await_pool(name, 1)
    first, second, third = deploy_some(site, name, 3)
    assert pods_of(site, first, second) == {warm}
    assert pods_of(site, third) != {warm}

    # The pod must not belong to the function that took it from the pool.
    kept = instance(site, second)
    site.cli("fn", "delete", "--name", first)
    site.cli("fn", "delete", "--name", third)
    wait_until(lambda: ready_pods(site, environmentName=name, managed="false") == {warm}, "one pod")
    assert (call(site, second)["version"], instance(site, second)) == (second, kept)
    site.cli("fn", "delete", "--name", second)
    wait_until(lambda: not site.objects.find("pods", warm), "the empty pod to go")


@pytest.mark.alone
def test_a_function_with_resources_of_its_own_keeps_a_pod_to_itself(site, shared, name):
    names = [f"{name}-{index}" for index in range(2)]
    for each in names:
        site.deploy(each, *ONE, "--maxmemory", "200", env=shared)
    assert len(pods_of(site, *names)) == 2


@pytest.mark.alone
def test_a_pod_that_is_deleted_finishes_the_calls_of_all_its_instances(site, name, gate):
    add_environment(site, name, 4)
    # An instance that drains still counts against its function's `concurrency`.
    names = deploy_some(site, name, 2, ["--concurrency", "4", "--rpp", "4"])
    for each in names:
        gate.send(site.routers, each, method="POST")
    (pod,) = gate.await_inside(2)
    site.objects.delete("pods", pod)
    for each in names:
        wait_until(lambda each=each: call(site, each)["instance"] != pod, "another pod")
    assert [answer.facts["instance"] for answer in gate.open()] == [pod, pod]
    wait_until(lambda: not site.objects.find("pods", pod), "the pod to go")


@pytest.mark.alone
def test_a_pod_whose_first_program_is_killed_is_replaced(site, name):
    add_environment(site, name, 4)
    names = deploy_some(site, name, 2)
    (pod,) = pods_of(site, *names)
    site.kill_instance(pod)
    site.await_end(pod)
    for each in names:
        assert call(site, each, method="POST")["version"] == each
    wait_until(lambda: not site.objects.find("pods", pod), "the pod to go")


@pytest.mark.alone
def test_a_new_executor_adopts_every_instance_and_goes_on_filling_the_pod(site, name):
    add_environment(site, name, 4)
    names = deploy_some(site, name, 3)
    before = [instance(site, each) for each in names]
    say(site, names[0], "before")
    replace_executor(site)
    for each in names:
        site.await_instances(each, 1)
        assert call(site, each)["version"] == each
    assert [instance(site, each) for each in names] == before
    assert [site.cold_starts(each) for each in names] == [0, 0, 0]
    assert [log(site, each) for each in names] == [["before"], [], []]

    for suffix, pods in (("fourth", 1), ("fifth", 2)):
        names.append(f"{name}-{suffix}")
        site.deploy(names[-1], *ONE, env=name)
        assert len(pods_of(site, *names)) == pods


@pytest.mark.alone
@pytest.mark.parametrize("image", READERS)
def test_other_runtimes_share_a_pod_and_find_their_own_secrets(site, name, image):
    add_environment(site, name, 4, image)
    file, source = READERS[image]
    names = [f"{name}-{index}" for index in range(2)]
    for each in names:
        code = site.write(file, source.replace("FILE", f"/secrets/{site.namespace}/{each}/key"))
        deploy_with_secret(site, each, name, code)
    assert [text_of(site, f"/{each}") for each in names] == [f"secret of {each}" for each in names]
    assert len(pods_of(site, *names)) == 1


@pytest.mark.alone
@pytest.mark.parametrize(
    ("image", "example"), [("dotnet", "csharp/hello.cs"), ("rust", "rust/hello.rs")]
)
def test_two_functions_of_one_compiled_package_share_a_pod(site, name, image, example):
    add_environment(site, name, 4, image)
    site.deploy(name, *ONE, env=name, code=EXAMPLES / example)
    twin = f"{name}-twin"
    site.cli("fn", "create", "--name", twin, "--pkg", site.package_of(name), *ONE)
    site.route(twin)
    assert [text_of(site, f"/{each}") for each in (name, twin)] == ["Hello, world!\n"] * 2
    assert len(pods_of(site, name, twin)) == 1


@pytest.mark.alone
def test_an_image_that_does_not_name_its_runtime_is_reported(site, name):
    image = site.image("python").replace("-env", "-builder")
    site.cli("env", "create", "--name", name, "--image", image, "--instances-per-pod", "2")
    created = site.run("fn", "create", "--name", name, "--env", name, "--code", site.probe())
    assert_refused(created, "FISSILE_RUNTIME")


ORDINARY = """
import multiprocessing, os, subprocess, tempfile

def main():
    with tempfile.NamedTemporaryFile() as file, multiprocessing.Pool(1) as pool:
        subprocess.run(f'cat "$FISSILE_SECRETS_DIR"/*/*/key >{file.name}', shell=True, check=True)
        return pool.apply(bytes.upper, [file.read()])
"""


@pytest.mark.alone
def test_an_instance_can_use_temporary_files_programs_and_worker_processes(site, shared, name):
    deploy_with_secret(site, name, shared, site.write("ordinary.py", ORDINARY))
    assert text_of(site, f"/{name}") == f"secret of {name}".upper()


@pytest.mark.alone
def test_two_apps_that_listen_by_themselves_share_a_pod(site, shared, name):
    names = [f"{name}-{index}" for index in range(2)]
    for each in names:
        files = {"Procfile": "web: python3 app.py\n", "app.py": site.probe(each).read_text()}
        site.deploy(each, *ONE, "--entrypoint", "Procfile", env=shared, code=site.zip(files))
    assert [call(site, each)["version"] for each in names] == names
    assert len(pods_of(site, *names)) == 1


@pytest.mark.alone
@pytest.mark.parametrize("ending", ["deleted", "crashed"])
def test_a_child_in_a_session_of_its_own_ends_with_its_instance(
    site, shared, neighbours, name, ending
):
    def is_seen():
        return "sleep" in call(site, neighbours[0])["processes"]

    detach = "subprocess.Popen(['sleep', '600'], start_new_session=True)"
    site.deploy(name, *ONE, env=shared, code=site.probe(on_load=detach))
    wait_until(is_seen, "the child")
    if ending == "deleted":
        site.cli("fn", "delete", "--name", name)
    else:
        assert send(site, name, "POST", exit=3).status == 502
    wait_until(lambda: not is_seen(), "the child to end")
