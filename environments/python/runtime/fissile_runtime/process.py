"""The life of the process: settings, the listening socket, warming up, and stopping."""

import _signal  # type: ignore[import-not-found]
import atexit
import contextlib
import gc
import io
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from . import event_loop, forks, signals
from .framework import Framework
from .main_thread import MainThread
from .parent import fork_instances
from .rehearsal import Rehearsal, probe
from .runtime import Runtime
from .server import Server
from .signals import STOP_SIGNALS
from .thread_pool import ThreadPool

BACKLOG = 4096


def run(framework: Framework) -> NoReturn:
    # `import main` in a function means the package's file, never the runtime's.
    here = os.path.realpath(os.path.dirname(os.path.dirname(__file__)))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    # `multiprocessing` would run this script again in each process that it spawns.
    del sys.modules["__main__"].__file__
    signals.forget_inherited()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
    # Packages are shared between instances and must stay as they were unpacked.
    sys.dont_write_bytecode = True
    _raise_open_file_limit()

    rehearsal = Rehearsal(framework)
    rehearsal.in_full()
    spare_app = framework.new_app()
    # Spares a cold start the pause of a full collection over everything imported so far, and
    # keeps a forked instance from copying the pages of those objects.
    gc.freeze()
    if control := os.environ.pop("FISSILE_FORK_FD", ""):
        fork_instances(socket.socket(fileno=int(control)))
    forks.watch()

    main_thread = MainThread()
    listener = _listen()
    pool = ThreadPool(warm_up=probe)
    if control:
        rehearsal.briefly()
    if framework.is_async:
        event_loop.loop()
    runtime = Runtime(
        main_thread,
        pool.spawn,
        framework,
        spare_app,
        code_folder=os.environ.get("USERFUNCVOL") or "/userfunc",
        bearer=os.environ.pop("FISSILE_SPECIALIZE_KEY", ""),
        shared=os.environ.get("FISSILE_SHARED") == "1",
    )
    server = Server(listener, runtime, pool.spawn)
    runtime.stop_listening = server.stop_listening

    def stop(*_: object) -> None:
        runtime.command = None
        server.stop()

    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    signals.keep_from_forks(stop)
    server.start(on_drained=main_thread.stop)
    if dispatcher := main_thread.work():
        _let_handlers_exit(stop)
        main_thread.pass_signals_to(dispatcher)
        dispatcher.run()
    if runtime.command:
        runtime.command.run()
    runtime.shut_down()
    _exit(0)


def _let_handlers_exit(own_handler: object) -> None:
    """A function's handler now interrupts calls, in which `sys.exit()` would fail only the call."""

    def handle(handler: Callable[..., object], *arguments: object) -> None:
        try:
            handler(*arguments)
        except SystemExit as request:
            _exit(request.code if isinstance(request.code, int) else int(bool(request.code)))

    for number in STOP_SIGNALS:
        # `signal.getsignal` first fails to make an enum of it, which a cold start would notice.
        if (handler := _signal.getsignal(number)) is not own_handler and callable(handler):
            signal.signal(number, partial(handle, handler))


def _listen() -> socket.socket:
    if descriptor := os.environ.pop("FISSILE_LISTEN_FD", ""):
        listener = socket.socket(fileno=int(descriptor))
        listener.set_inheritable(False)
        return listener
    port = os.environ.get("RUNTIME_PORT") or "8888"
    try:
        if socket.has_dualstack_ipv6():
            return socket.create_server(
                ("::", int(port)), family=socket.AF_INET6, backlog=BACKLOG, dualstack_ipv6=True
            )
        return socket.create_server(("0.0.0.0", int(port)), backlog=BACKLOG)
    except (OSError, OverflowError, ValueError) as error:
        sys.exit(f"Cannot listen on port {port} (RUNTIME_PORT): {error}")


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def _exit(status: int) -> NoReturn:
    """Runs the function's exit handlers, without waiting for threads that it left running."""
    # Python does this first too. Without it, `multiprocessing` would wait for idle workers forever.
    if executors := sys.modules.get("concurrent.futures.process"):
        executors._python_exit()
    atexit._run_exitfuncs()
    forks.exit_now(status)
