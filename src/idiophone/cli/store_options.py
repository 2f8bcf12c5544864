"""The options that the commands over a store share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, Token

StorePath = Annotated[Path, Parameter(help="The folder of enrolled speakers.")]
MissCost = Annotated[float | None, Parameter(help="The cost of turning away the true speaker. The default is 1.")]
FalseAcceptCost = Annotated[float | None, Parameter(help="The cost of accepting someone else. The default is 10.")]


def _fraction(_: type, tokens: Sequence[Token]) -> float:
    text = tokens[0].value
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ValueError(f"write a fraction such as 0.01, or 1%, and not {text!r}") from None


FalseAcceptRate = Annotated[
    float | None,
    Parameter(
        help="In place of a prior and costs: the most false accepts to allow, as 0.01 or 1%.", converter=_fraction
    ),
]
