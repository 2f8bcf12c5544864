"""A list whose members are too large to hold all at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class LazyList(Sequence[T]):
    """`load(source)` for each of the `sources`, worked out whenever it is asked for."""

    def __init__(self, load: Callable[[Any], T], sources: Sequence[Any]) -> None:
        self._load, self._sources = load, sources

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[T]:
        return map(self._load, self._sources)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._sources[index]
        return LazyList(self._load, chosen) if isinstance(index, slice) else self._load(chosen)
