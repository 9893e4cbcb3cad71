"""Instances that are forked from one parent share nothing that they could notice."""

import os
import select
import signal

import pytest
from python_instance import FASTAPI, FLASK, PATIENCE_SECONDS, read_until
from python_parent import Child, Parent

WITNESS = """
    import os, random, secrets, ssl, sys, tempfile, uuid

    async def main(*_):
        print("called with", os.environ["WORD"])
        return {
            "pid": os.getpid(),
            "variables": dict(os.environ),
            "folders": [os.getcwd(), tempfile.gettempdir()],
            "rehearsed": [name for name in sys.modules if name.endswith("_function")],
            "random": [
                random.random(),
                secrets.token_hex(),
                ssl.RAND_bytes(16).hex(),
                str(uuid.uuid4()),
                os.path.basename(tempfile.mkdtemp()),
            ],
        }
"""


@pytest.fixture(scope="module", params=[FLASK, FASTAPI], ids=["flask", "fastapi"])
def parent(request):
    with Parent(request.param) as started:
        yield started


def witness(child):
    child.load(WITNESS)
    return child.request().json


def descriptors(pid):
    """What a process has open, but for its input, which is empty."""
    folder = f"/proc/{pid}/fd"
    found = set()
    for name in set(os.listdir(folder)) - {"0"}:
        try:
            found.add(os.readlink(f"{folder}/{name}"))
        except FileNotFoundError:  # A connection that has just ended.
            continue
    return found


def test_children_share_no_random_state_variables_or_output(parent, tmp_path):
    with (
        Child(parent, WORD="one", SECRET="s", TMPDIR=str(tmp_path)) as first,
        Child(parent, WORD="two", TMPDIR=".") as second,
    ):
        one, two = witness(first), witness(second)
        assert not set(one["random"]) & set(two["random"])
        assert one["folders"] == [str(first.folder), str(tmp_path)]
        assert "SECRET" not in two["variables"]
        assert not [name for name in two["variables"] if name.startswith("FISSILE")]
        assert two["rehearsed"] == []
        assert [first.log, second.log] == ["called with one\n", "called with two\n"]


def test_children_share_no_descriptor_with_each_other_or_the_parent(parent):
    with (
        Child(parent, WORD="one", TMPDIR=".") as first,
        Child(parent, WORD="two", TMPDIR=".") as second,
    ):
        one, two = (descriptors(witness(child)["pid"]) for child in (first, second))
        held = descriptors(parent.process.pid)
        # Every epoll has this name, so only the parent's having none shows that each is its own.
        assert one & two == {"anon_inode:[eventpoll]"}
        assert not (one | two) & held
        assert os.listdir(f"/proc/{parent.process.pid}/task") == [str(parent.process.pid)]


def test_a_child_has_its_own_key(parent):
    with Child(parent, FISSILE_SPECIALIZE_KEY="k") as child:
        for key, status in [("rehearsal", 401), ("k", 200)]:
            headers = {"Authorization": f"Bearer {key}"}
            assert child.specialize(WITNESS, headers=headers).status == status


def test_the_parent_reports_how_each_child_ended(parent):
    with Child(parent) as drained, Child(parent) as killed, Child(parent) as crashed:
        crashed.load("import os\ndef main(*_): os._exit(3)")
        assert crashed.send_raw(b"GET / HTTP/1.1\r\n\r\n") == b""
        killed.signal(signal.SIGKILL)
        with drained.connect() as client:
            client.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            read_until(client, b"OK\n")
            drained.terminate()
            codes = [child.exit_code() for child in (drained, killed, crashed)]
        assert codes == [0, -signal.SIGKILL, 3]


def test_the_parent_and_its_children_end_with_the_executor():
    with Parent(FLASK) as parent, Child(parent) as child:
        assert child.request("/healthz").status == 200
        parent.control.close()
        assert parent.process.wait(PATIENCE_SECONDS) == 0
        assert select.select([child.handle], [], [], PATIENCE_SECONDS)[0]


# The low numbers are taken, by the socket and by these descriptors as they arrive.
@pytest.mark.parametrize("numbers", [(1000, 1001), (5, 4)], ids=str)
def test_a_child_has_descriptors_under_the_numbers_that_its_settings_name(tmp_path, numbers):
    files = [tmp_path / "secrets", tmp_path / "configs"]
    with files[0].open("w") as first, files[1].open("w") as second, Parent(FLASK) as parent:
        numbered = dict(zip(numbers, (first.fileno(), second.fileno()), strict=True))
        with Child(parent, numbered, WORD="one") as child:
            folder = f"/proc/{witness(child)['pid']}/fd"
            assert [os.readlink(f"{folder}/{number}") for number in numbers] == list(
                map(str, files)
            )
