"""Worker threads and processes."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future


def count_available_cores() -> int:
    """Return the number of cores that this process may use (`os.process_cpu_count` from 3.13)."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_threads[T](function: Callable[..., T], *iterables: Iterable[Any]) -> Iterator[T]:
    """Like `map`, on all cores, with at most one pending result per core."""
    from concurrent.futures import ThreadPoolExecutor

    thread_count = count_available_cores()
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for arguments in zip(*iterables, strict=False):
            pending.append(pool.submit(function, *arguments))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def create_process_pool(worker_count: int) -> "Executor":
    """Return a pool whose workers leave signals to their parent, and exit when it does."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")  # Affects only the workers: ours are already loaded.
    return ProcessPoolExecutor(worker_count, get_context("spawn"), initializer=initialize_worker)


def initialize_worker(*_: object) -> None:
    """Detach a worker process from signals to its parent's group, and bind it to its parent's life.

    Ctrl-C and torchrun signal the whole process group. The parent needs its workers to finish the
    current step and save a checkpoint.
    """
    from multiprocessing import parent_process

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        os.setsid()

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
