"""Progress bars on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
QUIET_SECONDS = 1.5  # quick work shows nothing, and never pays for importing rich
LOG_SECONDS = 15.0


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield `items`. Once that has taken a moment, show a bar on a terminal or an occasional line in a log."""
    remaining = iter(items)
    due = time.monotonic() + QUIET_SECONDS
    for done, item in enumerate(remaining, 1):
        yield item
        if time.monotonic() < due or done == total:
            continue
        if sys.stderr.isatty():
            from rich import console, markup, progress

            yield from progress.track(
                remaining, markup.escape(description), total, done, console=console.Console(stderr=True), transient=True
            )
        else:
            print(f"{description}: {done} of {total}", file=sys.stderr, flush=True)
            due = time.monotonic() + LOG_SECONDS


def tell(message: str) -> None:
    """Say something to the person waiting, apart from the results."""
    print(message, file=sys.stderr, flush=True)
