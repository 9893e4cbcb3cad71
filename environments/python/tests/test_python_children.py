"""The processes that a function starts behave as they do anywhere, and so does a command."""

import json
import os
import signal
import sys

import pytest
from python_instance import FLASK, PATIENCE_SECONDS, Instance, wait_until
from python_parent import Child, Parent

POOLS = """
    import concurrent.futures, multiprocessing, time
    from flask import request

    def word(_):
        return WORD

    def main():
        context = multiprocessing.get_context(request.args["method"])
        with context.Pool(1) as pool:
            words = pool.map(word, [0])
        global idle
        idle = concurrent.futures.ProcessPoolExecutor(1, context)
        words.append(idle.submit(word, 0).result())
        sleeper = context.Process(target=time.sleep, args=(60,))
        sleeper.start()
        sleeper.terminate()
        sleeper.join()
        return [words, sleeper.exitcode]
"""
LIBRARIES = {
    ".libraries/tea.py": "from leaf import WORD",
    ".libraries/tea.pth": "more\n",
    ".libraries/more/leaf.py": "WORD = 'green'",
    ".libraries/argparse.py": "1 / 0",
}
# The C library has two signals of its own, which posix_spawn leaves ignored.
DISPOSITIONS = r"sed -nE 's/^(Sig(Blk|Ign):.0{7})[01][08]/\100/p' /proc/self/status"
DEFAULTS = f"SigBlk:\t{0:016}\nSigIgn:\t{0:016}\n"


@pytest.fixture(scope="module")
def parent():
    # As under `nohup`.
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with Parent(FLASK) as started:
        signal.signal(signal.SIGHUP, before)
        yield started


@pytest.fixture
def instance(parent):
    with Child(parent) as child:
        yield child


@pytest.mark.parametrize(
    "code",
    [
        {"main.py": "\n    from tea import WORD" + POOLS, **LIBRARIES},
        "\n    WORD = 'green'" + POOLS,
    ],
    ids=["folder", "file"],
)
def test_pools_import_the_function_and_can_be_terminated(instance, code):
    instance.load(code, slots=1)
    for method in ("fork", "spawn", "forkserver"):
        assert instance.request(f"/?method={method}").json == [["green"] * 2, -signal.SIGTERM]
    os.kill(instance.server_pid(), signal.SIGTERM)
    assert instance.exit_code() == 0


def test_commands_find_the_libraries_and_have_default_signals(instance):
    package = instance.write(
        {
            "main.py": """
                import subprocess
                from flask import request
                def main(): return subprocess.getoutput(request.get_data(as_text=True)) + "\\n"
            """,
            "own.py": "",
            "theirs/sitecustomize.py": "print('theirs', end=' ')",
            ".libraries/bin/brew": "#!/usr/bin/env python3\n"
            "import argparse, own, tea; print(tea.WORD)",
            **LIBRARIES,
        }
    )
    (package / ".libraries/bin/brew").chmod(0o755)
    instance.load(package, env={"PYTHONPATH": str(package / "theirs")})
    assert instance.request("/", "POST", "brew").text == "theirs green\n"
    assert instance.request("/", "POST", DISPOSITIONS).text == DEFAULTS
    assert not list(package.rglob("__pycache__"))


BACKGROUND = """
    import os, subprocess
    from flask import request
    late = subprocess.Popen(["sh", "-c", "exit 7"])
    def main():
        if request.path == "/late":
            return [late.wait()]
        return [subprocess.getoutput("sleep 0 >/dev/null & echo $!"), os.system("exit 3") >> 8]
"""


def check_orphans_are_reaped(instance):
    instance.load(BACKGROUND, slots=1)
    orphans, statuses = zip(*(instance.request().json for _ in range(10)), strict=True)
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in orphans))
    assert (set(statuses), instance.request("/late").json) == ({3}, [7])


def test_a_forked_instance_leaves_no_zombies(instance):
    check_orphans_are_reaped(instance)


def test_nor_does_one_that_was_started_as_a_reaper(tmp_path):
    launcher = tmp_path / "launcher.py"
    launcher.write_text(
        "import ctypes, os, sys\nctypes.CDLL(None).prctl(36, 1, 0, 0, 0)\n"
        f"os.execv(sys.executable, [sys.executable, {str(FLASK)!r}])"
    )
    with Instance(launcher) as instance:
        check_orphans_are_reaped(instance)
        instance.process.send_signal(signal.SIGINT)
        assert instance.process.wait(PATIENCE_SECONDS) == 0


def test_a_crash_is_reported_by_its_signal(instance):
    instance.load("import os\ndef main(): os.kill(os.getpid(), 9)")
    instance.send_raw(b"GET / HTTP/1.1\r\n\r\n")
    assert instance.exit_code() == -signal.SIGKILL


def test_a_command_takes_the_runtimes_place(parent):
    report = (
        "import json, os, sys, tea; names = [name for name in os.environ if 'FISSILE' in name]; "
        "fds = os.listdir('/proc/self/fd'); "
        "print(json.dumps([tea.WORD, os.getcwd(), os.getenv('PORT'), names, len(fds), sys.prefix]))"
    )
    command = ["/bin/sh", "-c", f'{DISPOSITIONS}; python3 -c "$0"; exit 5', report]
    with Child(parent, FISSILE_SPECIALIZE_KEY="k") as instance:
        package = instance.write({"app/main.py": "1 / 0", **LIBRARIES})
        members = {
            "command": command,
            "env": {"PORT": "1"},
            "headers": {"Authorization": "Bearer k"},
        }
        missing = instance.specialize(package, directory="absent", **members)
        assert (missing.status, "cannot run in" in missing.text) == (500, True)
        answer = instance.specialize(package, directory=str(package / "app"), key="k", **members)
        assert (answer.status, answer.headers["X-Fissile-Offers"]) == (200, "command")
        assert instance.refuses_connections()
        assert instance.exit_code() == 5
        assert instance.log.startswith(DEFAULTS)
        facts = json.loads(instance.log.removeprefix(DEFAULTS))
        # The fourth descriptor is the listing's own.
        assert facts == ["green", str(package / "app"), "1", [], 4, sys.prefix]
