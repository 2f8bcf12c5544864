"""The options that the commands over a store share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

StorePath = Annotated[Path, Parameter(help="The folder of enrolled speakers.")]
MissCost = Annotated[float | None, Parameter(help="The cost of turning away the true speaker. The default is 1.")]
FalseAcceptCost = Annotated[float | None, Parameter(help="The cost of accepting someone else. The default is 10.")]
FalseAcceptRate = Annotated[
    float | None, Parameter(help="In place of a prior and costs: the most false accepts to allow, such as 0.01.")
]
