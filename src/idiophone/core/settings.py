"""The base of every group of settings that a recipe may hold."""

from typing import Annotated, Any, TypeVar

import msgspec

from idiophone.core.errors import InputError

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=1)]
CountOrZero = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Frozen and hashable. A key that is misspelt, or of the wrong type, is an error that names it."""


def parse_settings(values: Any, kind: type[T], where: str) -> T:
    """Check plain `values`, from TOML or JSON, against `kind`. `where` starts the message if they do not fit."""
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {str(error).replace('`$.', '`')}") from error
