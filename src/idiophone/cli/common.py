"""What several commands share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from idiophone.core.errors import InputError
from idiophone.core.files import check_writable

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
ModelFolder = Annotated[Path | None, Parameter(help="A model folder. Without it, the built-in English model is used.")]
Scheduler = Annotated[
    str | None, Parameter(help="The address of a Dask scheduler, whose workers then do the work over shared files.")
]


def refuse_overwriting(output: Path | None, inputs: Iterable[Path | None]) -> None:
    """Check before the work that a file can be written, and that it is none of the inputs."""
    if output is None:
        return
    check_writable(output)
    if output.is_file() and any(each and each.exists() and output.samefile(each) for each in inputs):
        raise InputError(f"{output}: the result would overwrite a file that it is made from")


def raise_failures(failures: Mapping[str, str], n_attempted: int, consequence: str) -> None:
    """End a batch that went on past bad recordings, by listing them."""
    if failures and n_attempted == 1:
        raise InputError(*failures.values())
    if failures:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in sorted(failures.items()))
        raise InputError(f"{len(failures)} of the recordings could not be used, so {consequence}:{causes}")
