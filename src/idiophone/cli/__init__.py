"""The command line. Each command is a function in the module of its name, which imports its job only when run."""

import atexit
import gc
import importlib
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from idiophone import __version__
from idiophone.core.errors import InputError

COMMANDS = (
    "compare",
    "repeat",
    "align",
    "enroll",
    "verify",
    "identify",
    "speakers",
    "remove",
    "score",
    "evaluate",
    "trials",
    "train",
    "calibrate",
    "validate",
    "experiment",
)
BAD_INPUT, INTERRUPTED = 2, 130

atexit.register(gc.freeze)  # Python's last search for garbage would take a tenth of a comparison's time


def main(arguments: Sequence[str] | None = None) -> None:
    app = App(
        name="idiophone",
        help="Compare voices phone by phone, and get a calibrated likelihood ratio.",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    arguments = sys.argv[1:] if arguments is None else arguments
    for order, name in enumerate(arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS):
        app.command(getattr(importlib.import_module(f"idiophone.cli.{name}"), name), sort_key=order)
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except (InputError, CycloptsError) as error:
        print(f"idiophone: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
