"""One thread a core, each with BLAS held to one thread."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from idiophone.core.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
_worker = threading.local()


def n_threads() -> int:
    """The IDIOPHONE_THREADS variable, or else the cores that this process may use."""
    if setting := os.environ.get("IDIOPHONE_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"IDIOPHONE_THREADS must be a whole number from 1, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def keep_to_one_core() -> None:
    """For a thread of someone else's pool, such as a Dask worker's: its maps and products start no more threads."""
    _worker.busy = True
    _blas().limit(limits=1, user_api="blas")


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` in order, working only a few items ahead. A map inside a map runs in its caller."""
    if getattr(_worker, "busy", False):
        yield from map(function, items)
        return
    workers = n_threads()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "busy", True))
    pending: deque[Future[R]] = deque()
    with _blas().limit(limits=1, user_api="blas"):
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 4 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
