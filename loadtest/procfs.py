"""CPU time and memory of a process with all its threads and descendants, from /proc."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

PROC = Path("/proc")
MIB = 1 << 20
# In place of an id, for all the processes that have ended.
ENDED = 0


@dataclass(frozen=True)
class ProcessTime:
    """Nanoseconds on a core, user and system together."""

    own: int
    """With that of its threads that have ended."""
    reaped: int
    """Of the children that it has waited for, and theirs. The kernel rounds it to ticks."""


def _fields(stat: str) -> list[str]:
    """Those of a `stat` file from the third on. The second may hold spaces and brackets."""
    return stat.rpartition(")")[2].split()


def parent_in(stat: str) -> int:
    return int(_fields(stat)[1])


def family(*pids: int) -> list[int]:
    """The processes and their descendants."""
    children = defaultdict(list)
    for folder in PROC.glob("[0-9]*"):
        with suppress(OSError):
            parent = parent_in((folder / "stat").read_text(errors="replace"))
            children[parent].append(int(folder.name))
    members = list(pids)
    for member in members:
        members.extend(children[member])
    return members


def process_times(*pids: int) -> dict[int, ProcessTime]:
    """By the id of each member of their families."""
    times = {}
    for member in family(*pids):
        with suppress(OSError):
            # The clock that `clock_getcpuclockid` gives, which Python does not have.
            own = time.clock_gettime_ns(~member << 3 | 2)
            fields = _fields((PROC / str(member) / "stat").read_text(errors="replace"))
            ticks = int(fields[13]) + int(fields[14])
            times[member] = ProcessTime(own, ticks * 10**9 // os.sysconf("SC_CLK_TCK"))
    return times


def process_spent(
    before: Mapping[int, ProcessTime], after: Mapping[int, ProcessTime]
) -> dict[int, int]:
    """By process. One that has ended shows in its parent's `reaped`, with its whole past.

    One that nobody waits for does not, such as the child of an instance that gets SIGKILL.
    """
    spent, ended = {}, 0
    for pid, now in after.items():
        then = before.get(pid, ProcessTime(0, 0))
        spent[pid] = now.own - then.own
        ended += now.reaped - then.reaped
    ended -= sum(then.own + then.reaped for pid, then in before.items() if pid not in after)
    return {**spent, ENDED: max(ended, 0)}


def cpu_times(pid: int) -> dict[int, int]:
    """Nanoseconds on a core, user and system together, by thread id."""
    times = {}
    for member in family(pid):
        with suppress(OSError):
            for task in (PROC / str(member) / "task").iterdir():
                with suppress(OSError):
                    times[int(task.name)] = int((task / "schedstat").read_text().split()[0])
    return times


def cpu_spent(before: Mapping[int, int], after: Mapping[int, int]) -> dict[int, int]:
    """By thread, so that one which has ended does not take its past out of the sum."""
    return {thread: total - before.get(thread, 0) for thread, total in after.items()}


def own_cpu_seconds(pid: int) -> float:
    """User and system time of this process alone, with that of its threads that have ended."""
    fields = _fields((PROC / str(pid) / "stat").read_text())
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def title(pid: int) -> str:
    """Its command line, as `ps` shows it. That of a zombie, or of one that is gone, is empty."""
    try:
        words = (PROC / str(pid) / "cmdline").read_text(errors="replace")
    except OSError:
        return ""
    return words.replace("\0", " ").strip()


def thread_name(thread: int) -> str:
    try:
        return (PROC / str(thread) / "comm").read_text().strip()
    except OSError:
        return "(ended)"


@contextmanager
def pinned(pids: Sequence[int], core: int) -> Iterator[None]:
    """Holds running processes to one core for a while, with the threads that they start."""

    def allow(pid: int, cores: set[int]) -> None:
        for task in (PROC / str(pid) / "task").glob("*"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(task.name), cores)

    before = {pid: os.sched_getaffinity(pid) for pid in pids}
    try:
        for pid in pids:
            allow(pid, {core})
        yield
    finally:
        for pid, cores in before.items():
            allow(pid, cores)


def rss(pid: int) -> int:
    """Resident bytes."""
    return _memory(family(pid), "VmRSS")


def own_rss(pid: int) -> int:
    """Without the descendants."""
    return _memory([pid], "VmRSS")


def peak_rss(pid: int) -> int:
    """The most resident bytes since `reset_peak_rss`."""
    return _memory(family(pid), "VmHWM")


def own_peak_rss(pid: int) -> int:
    return _memory([pid], "VmHWM")


def reset_peak_rss(pid: int) -> None:
    for member in family(pid):
        (PROC / str(member) / "clear_refs").write_text("5")


def _memory(pids: Sequence[int], field: str) -> int:
    text = (PROC / str(pids[0]) / "status").read_text()
    for descendant in pids[1:]:
        # It may have ended meanwhile.
        with suppress(OSError):
            text += (PROC / str(descendant) / "status").read_text()
    return 1024 * sum(map(int, re.findall(rf"^{field}:\s+(\d+) kB", text, re.MULTILINE)))


def wait_for_quiet(pid: int, timeout: float = 2) -> None:
    """Until the family has used under 5% of a core for 50 ms, or the time is up."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError):
            before = cpu_times(pid)
            time.sleep(0.05)
            if sum(cpu_spent(before, cpu_times(pid)).values()) < 2_500_000:
                return


def wait_for_quiet_machine(timeout: float = 5) -> None:
    """Until the cores have been idle for three quarters of 200 ms, or the time is up."""

    def ticks() -> tuple[int, int]:
        counts = list(map(int, (PROC / "stat").read_text().split()[1:9]))
        return counts[3], sum(counts)

    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        idle_before, all_before = ticks()
        time.sleep(0.2)
        idle_after, all_after = ticks()
        if idle_after - idle_before >= 0.75 * (all_after - all_before):
            return
