"""Gives each job a thread at once, and keeps idle threads for a while."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

Job = Callable[[], object]
#: Runs a job on another thread. Raises `RuntimeError` if there can be no more threads.
Spawn = Callable[[Job], None]

#: A cold start needs one to load, one to open the link, one to read it and one to watch.
SPARE_THREADS = 4
IDLE_SECONDS = 5


class ThreadPool:
    def __init__(self, warm_up: Job) -> None:
        """Each spare thread runs `warm_up`, to take the page faults of its stack and its heap."""
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = SPARE_THREADS
        warm = threading.Semaphore(0)

        def warm_up_and_work() -> None:
            try:
                warm_up()
            finally:
                warm.release()
            self._work()

        for _ in range(SPARE_THREADS):
            threading.Thread(target=warm_up_and_work, daemon=True).start()
            warm.acquire()

    def spawn(self, job: Job) -> None:
        with self._lock:
            has_thread = self._idle > 0
            self._idle -= has_thread
        if not has_thread:
            threading.Thread(target=self._work, daemon=True).start()
        self._jobs.put(job)

    def _work(self) -> None:
        while job := self._next_job():
            job()
            del job
            with self._lock:
                self._idle += 1

    def _next_job(self) -> Job | None:
        while True:
            try:
                return self._jobs.get(timeout=IDLE_SECONDS if self._idle > SPARE_THREADS else None)
            except Empty:
                with self._lock:
                    if self._idle > SPARE_THREADS:
                        self._idle -= 1
                        return None
