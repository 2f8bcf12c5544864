"""Where a long job's maps run: on this process's threads, or on a cluster, which has the same few methods."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TypeVar

from idiophone.core.arrays import Arrays
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.core.shelf import Shelf, SpooledShelf

T = TypeVar("T")
R = TypeVar("R")
Shared = Callable[[], T]  # gives a large value wherever a task runs, and is itself small


class Workers:
    """This process's threads.

    A task must suit a cluster too. So it is no closure, holds large values only as `Shared` or on a `Shelf`, returns
    its messages instead of printing them, and does no harm if it runs twice.
    """

    remote = False

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder  # for what does not fit in memory; None is the system's place for temporary files

    def map(self, task: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
        """Yield `task(item)` in order, showing progress."""
        return track(self._map(task, items), description, len(items))

    def _map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return thread_map(task, items)

    def share(self, slot: str, build: Callable[[Sequence[Arrays]], T], parts: Sequence[Arrays] = ()) -> Shared[T]:
        """`build(parts)`, made once in each process. It takes the place of the last value that had this `slot`."""
        value = build(parts)
        return lambda: value

    def shelf(self) -> AbstractContextManager[Shelf]:
        return closing(SpooledShelf(self.folder))


def open_workers(scheduler: str | None, folder: Path | None, inputs: Iterable[Path]) -> AbstractContextManager[Workers]:
    """Threads, or the workers of a Dask scheduler. Those must all see `folder` and the files of the `inputs`."""
    if scheduler is None:
        return nullcontext(Workers(folder))
    from idiophone.core.cluster import open_cluster

    return open_cluster(scheduler, folder or Path(), inputs)
