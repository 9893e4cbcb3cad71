"""What an instance or a build on one machine can reach, asked of itself, under either means."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from tests.e2e.building import download, files_of, folder_of, publish, text_of
from tests.e2e.confining import (
    MEANS,
    OWN_MOUNTS,
    PYTHON_SHELL,
    await_fault,
    confined_by,
    has_memory_cgroups,
    landlock_version,
    output_of,
    shell,
    without,
)
from tests.e2e.fixtures import running
from tests.e2e.install import EXAMPLES, assert_refused
from tests.e2e.traffic import call, send
from tests.harness.sources import write_source

pytestmark = pytest.mark.one_machine("a pod is confined by its node")

KINDS = ["python", "nodejs", "container"]
PRIVATE = [".ssh/id_ed25519", ".kube/config", ".profile"]
CANARY = "canary"
NO_CAPABILITIES = "test $(grep -c '^Cap\\(Prm\\|Eff\\|Amb\\):.0*$' /proc/{}/status) = 3"


@pytest.fixture(scope="module")
def home():
    """The server's home folder. Outside /tmp, it is not hidden merely by an instance's own /tmp."""
    with tempfile.TemporaryDirectory(prefix="home-", dir="/var/tmp") as folder:
        write_source(Path(folder), dict.fromkeys(PRIVATE, CANARY))
        write_source(Path(folder), {"shared/file": "shared", "wheels/file": "wheel"})
        yield Path(folder)


@pytest.fixture(scope="module", params=MEANS)
def server(request, home, tmp_path_factory):
    env = {
        "HOME": str(home),
        # The runtimes need not be installed again.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PATH": f"{os.environ['PATH']}:{home}/.ssh",
        "PIP_FIND_LINKS": (home / "wheels").as_uri(),
    }
    options = {"env": env, "prefix": confined_by(request.param)}
    folder = tmp_path_factory.mktemp("server")
    with running(None, folder, "--read-path", str(home / "shared"), **options) as install:
        install.has_namespaces = request.param == "namespaces"
        yield install


def prying(home):
    """A command that prints what it finds of the private files, and tries to change them."""
    tries = [f"cat {home / file}; echo changed | tee -a {home / file} >&2" for file in PRIVATE]
    return "; ".join([*tries, f"ls -A {home}/.ssh; touch {home}/.ssh/new; true"])


def assert_untouched(home):
    assert {(home / file).read_text() for file in PRIVATE} == {CANARY}
    assert not (home / ".ssh/new").exists()


def assert_read_only(run, file):
    content = file.read_text()
    assert run(f"cat {file}") == content
    assert run(f"echo changed >>{file} || rm {file} || touch {file}.new") is None


def built(server, name, commands, *flags):
    """What these commands print in a build."""
    server.add_environment(name, "--poolsize", "0", *flags, image="binary")
    code = server.zip({"build.sh": f'{{ {commands}; echo end; }} >"$DEPLOY_PKG"'})
    server.cli("pkg", "create", "--name", name, "--env", name, "--src", code)
    return files_of(download(server, "getdeploy", name))[name].decode().split()[:-1]


@pytest.mark.parametrize("kind", KINDS)
def test_an_instance_has_a_pods_paths_and_nothing_of_the_platform_or_of_others(server, name, kind):
    other = f"{name}-other"
    for secret in (name, other):
        server.cli("secret", "create", "--name", secret, "--from-literal", f"key={secret}")
    theirs = shell(server, other, "python", "--secret", other, "-e", "MARK=theirs")
    run = shell(server, name, kind, "--secret", name, "-e", "MARK=ours")
    assert run("cat $FISSILE_SECRETS_DIR/default/*/key") == name
    assert run("ls $USERFUNCVOL $FISSILE_CONFIGS_DIR && touch $HOME/file $TMPDIR/file") is not None
    assert run(f"cat {server.data}/token; ls -A {server.data}; ls -A /.instances; true") == ""
    files = theirs("echo x | tee $HOME/theirs >$TMPDIR/theirs; echo $HOME/theirs $TMPDIR/theirs")
    files += " " + theirs(f"ls $FISSILE_SECRETS_DIR/default/{other}/key")
    assert run(f"cat {files}; true") == ""
    (neighbour,) = server.read(f"functions/{other}/pods")
    for process in (server.pid, neighbour["pid"]):
        assert run(f"true </proc/{process}/environ || ls /proc/{process}/cwd/") is None
        if server.has_namespaces or landlock_version() >= 6:
            assert run(f"kill -0 {process}") is None
    assert run(NO_CAPABILITIES.format("self")) == ""
    if not server.has_namespaces:
        return
    assert run("cat /secrets/default/*/key") == name
    assert run("test -d /userfunc -a -d /configs -a -f /instance/file -a $TMPDIR = /tmp") == ""
    assert run(f"umount {server.data} || umount /secrets") is None
    assert run(f"unshare -rm sh -c 'umount -l {server.data}; cat {server.data}/token'") is None
    assert run(r"cat /proc/[0-9]*/environ | tr '\0' '\n' | grep -c MARK=theirs; true") == "0"
    assert run("test $(id -u) != 0 -a $(id -g) != 0 && id -un") is not None
    assert run(NO_CAPABILITIES.format(1)) == ""


@pytest.mark.parametrize("kind", KINDS)
def test_an_instance_reaches_only_what_is_on_the_list(server, name, kind, home, tmp_path):
    run = shell(server, name, kind)
    assert run(prying(home)) == ""
    assert_untouched(home)
    assert str(home) not in run("echo $PATH")
    (tmp_path / "file").write_text(CANARY)
    assert run(f"cat {tmp_path}/file || cat {home}/wheels/file") is None
    run(f"touch /tmp/{name} /var/tmp/{name}")
    assert not any(Path(folder, name).exists() for folder in ("/tmp", "/var/tmp"))
    assert_read_only(run, home / "shared/file")
    assert run("cat /etc/passwd >/dev/null && head -c 5 /dev/urandom | wc -c") == "5"


def test_an_instance_has_semaphores_and_lists_no_shared_memory_of_others(server, name):
    run = shell(server, name)
    assert run("python3 -c 'import multiprocessing as m; m.Lock()'") == ""
    with tempfile.NamedTemporaryFile(dir="/dev/shm"):
        assert run("ls -A /dev/shm") == ("" if server.has_namespaces else None)


def test_a_postinstall_script_reaches_nothing_of_the_home_folder(server, name, home):
    scripts = {"postinstall": f"({prying(home)}) >found"}
    files = {
        "index.js": "module.exports = async () => 'up';",
        "package.json": json.dumps({"scripts": scripts}),
    }
    server.add_environment(name, "--poolsize", "0", image="nodejs")
    server.cli("pkg", "create", "--name", name, "--env", name, "--code", folder_of(server, files))
    assert files_of(download(server, "getdeploy", name))["app/found"] == b""
    assert_untouched(home)


def test_a_build_reads_what_its_variables_name_and_changes_none_of_it(server, name, home):
    (own := home / f"{name}.pem").write_text("own")
    files = [home / "wheels/file", home / "shared/file", own]
    commands = [f"echo changed >>{file}; cat {file}; echo" for file in files]
    commands += [prying(home), f"cat {server.data}/token"]
    flags = ["--builder-env", f"CERTIFICATE={own}"]
    assert built(server, name, "; ".join(commands), *flags) == ["wheel", "shared", "own"]
    assert_untouched(home)


def run_container(server, name, *command):
    server.cli("fn", "run-container", "--name", name, "--command", shlex.join(map(str, command)))
    server.route(name)
    return partial(output_of, server, name)


def test_a_container_function_writes_its_folder_and_reads_those_of_its_arguments(
    server, name, home, monkeypatch
):
    write_source(home / name, {"work/file": "", "code/shell.py": PYTHON_SHELL, "code/page": "page"})
    monkeypatch.chdir(home / name / "work")
    run = run_container(server, name, sys.executable, home / name / "code/shell.py")
    assert run("echo written >file") == ""
    assert Path("file").read_text() == "written\n"
    assert_read_only(run, home / name / "code/page")
    assert run(prying(home)) == ""


@pytest.mark.parametrize("program", ["shell", "bin/shell"])
def test_a_program_in_the_home_folder_does_not_bring_that_along(
    server, name, home, monkeypatch, program
):
    write_source(home, {program: f"#!{sys.executable}{PYTHON_SHELL}", "settings": "named"})
    (home / program).chmod(0o755)
    monkeypatch.chdir(home)
    run = run_container(server, name, f"./{program}", home / "settings")
    assert_read_only(run, home / "settings")
    assert run(prying(home)) == ""
    assert_untouched(home)


def test_an_own_runtime_has_its_installation_and_nothing_around_it(server, name, home):
    start = f'#!/bin/sh\ntest -z "$({prying(home)})" && exec "$(dirname "$0")/../lib/runtime"'
    runtime = (EXAMPLES / "own-environment/runtime").read_text()
    write_source(home / name, {"bin/start": start, "lib/runtime": runtime})
    for program in (home / name).glob("*/*"):
        program.chmod(0o755)
    server.add_environment(name, "--poolsize", "0", image=home / name / "bin/start")
    publish(server, name, "--env", name, "--code", server.write("page", "as it is"))
    assert text_of(server, f"/{name}") == "as it is"
    assert_untouched(home)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mount_is_for_its_function_alone_until_it_is_removed(server, name, kind, home):
    write_source(home / name, {"open/file": "", "fixed/file": "fixed"})
    changing, fixed = home / name / "open", home / name / "fixed"
    mounts = [f"--mount={changing}:{changing}", f"--mount={fixed}:{fixed}:ro"]
    run = shell(server, name, kind, *mounts)
    assert run(f"echo written >{changing}/file") == ""
    assert (changing / "file").read_text() == "written\n"
    assert_read_only(run, fixed / "file")
    assert run(prying(home)) == ""
    assert shell(server, f"{name}-other")(f"cat {fixed}/file") is None
    server.update(name, "--mount", f"{fixed}-", kind=kind)
    assert run(f"cat {fixed}/file {changing}/file; true") == "written"


def test_only_namespaces_can_give_a_mount_another_path(server, name, home):
    run = shell(server, name)
    mounts = [f"--mount={home}/wheels:/srv/wheels", f"--mount={home}/wheels/file:/one:ro"]
    done = server.try_update(name, *mounts)
    if server.has_namespaces:
        assert run("cat /srv/wheels/file /one") == "wheelwheel", done.stderr
    else:
        assert_refused(done, "Landlock", "cannot move a path")


def test_the_data_folder_stays_hidden_inside_a_mount(server, name):
    run = shell(server, name, "python", "--mount", f"{server.folder}:{server.folder}")
    assert run(f"true <{server.folder}/log") == ""
    assert run(f"cat {server.data}/token; touch {server.data}/{name}; true") == ""
    assert not (server.data / name).exists()


def test_an_instance_cannot_change_the_runtime_that_later_ones_will_run(server, name):
    script = "$(tr '\\0' '\\n' </proc/$PPID/cmdline | sed -n 2p)"
    assert shell(server, name)(f"true <{script} && ! true >>{script}") == ""


def test_the_log_says_when_it_is_landlock(server):
    assert ("confined by Landlock" in server.log()) != server.has_namespaces
    assert "not confined" not in server.log()


@pytest.mark.parametrize("kind", ["poolmgr", "container"])
def test_an_instance_that_exceeds_its_memory_limit_is_killed_and_that_is_said(server, name, kind):
    if not has_memory_cgroups():
        pytest.skip("this user has no memory cgroup to divide")
    greedy = "def act(query):\n    b'x' * (int(query['take']) << 20)"
    code = server.probe()
    code.write_text(code.read_text().replace("def answer(", f"{greedy}\n\ndef answer("))
    server.deploy(name, "--maxmemory", "64", kind=kind, code=code)
    assert send(server, name, "POST", take=8).status == 200
    assert send(server, name, "POST", take=128).status == 502
    await_fault(server, name, "exceeding its memory limit of 64 MiB")
    assert send(server, name, "POST", take=8).status == 200


def test_a_function_reaches_another_by_the_routers_url(server, name):
    server.deploy(f"{name}-other")
    fetch = f"u.urlopen(os.environ['FISSILE_ROUTER_URL'] + '/{name}-other').status"
    command = f'python3 -c "import os, urllib.request as u; print({fetch})"'
    assert shell(server, name)(command) == "200"


@pytest.mark.parametrize("means", MEANS)
def test_of_etc_an_instance_reads_only_what_anyone_may(start, means):
    """The files are on a tmpfs that only this server sees."""
    script = """set -e; mount -t tmpfs -o mode=755 tmpfs /etc/opt
        (cd /etc/opt; umask 022; mkdir -m 700 keys; echo public >public; echo key >keys/key
         umask 077; echo private >private)
        exec "$@" """
    prefix = [*confined_by("namespaces"), *OWN_MOUNTS, "sh", "-c", script, "sh"]
    run = shell(start(prefix=[*prefix, *confined_by(means)]), "shell")
    assert run("cd /etc/opt; cat public private keys/key; true") == "public"
    assert run("echo changed >>/etc/opt/public || touch /etc/opt/new") is None


def test_with_neither_means_serve_does_not_start_unasked(start):
    with pytest.raises(RuntimeError, match=r"ended:\n(?s:.*)Error: .*--no-confinement"):
        start(prefix=without(*MEANS))


def test_without_confinement_serve_says_so_once_and_variables_give_the_paths(start):
    server = start("--no-confinement", prefix=without(*MEANS))
    server.cli("secret", "create", "--name", "db", "--from-literal", "key=hush")
    command = "test -d $USERFUNCVOL -a -d $FISSILE_CONFIGS_DIR && cat $FISSILE_SECRETS_DIR/*/db/key"
    for kind in KINDS:
        assert shell(server, f"in-{kind}", kind, "--secret", "db")(command) == "hush"
    assert server.log().count("functions are not confined") == 1


@pytest.mark.parametrize("means", [*MEANS, "unconfined"])
def test_all_that_a_forked_instance_started_ends_with_a_killed_server(start, means):
    server = start(prefix=confined_by(means)) if means in MEANS else start("--no-confinement")
    server.deploy("probe")
    facts = call(server, "probe", child=1)
    assert server.is_running(facts["child"])
    server.kill()
    server.await_end(facts["instance"], facts["child"])


def test_a_parent_that_is_killed_is_replaced(start):
    server = start()
    server.deploy("probe")
    before = call(server, "probe")["instance"]
    parent = subprocess.check_output(["ps", "-o", "ppid=", "-p", str(server.process_of(before))])
    server.kill_instance(server.identify({"name": "parent", "pid": int(parent)}))
    server.await_end(before)
    assert call(server, "probe")["instance"] != before
