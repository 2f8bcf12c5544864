"""The command line. Each command is a function of its name, which imports its work only when it is run."""

import atexit
import gc
import importlib
import keyword
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from idiophone import __version__
from idiophone.core.errors import InputError, is_out_of_memory
from idiophone.core.terminal import INTERRUPTED, tell

COMMANDS = {  # the module of each, in the order of the help
    **dict.fromkeys(("compare", "case", "repeat", "describe", "align"), "comparison"),
    **dict.fromkeys(("enroll", "verify", "identify", "speakers", "remove", "export", "import", "serve"), "store"),
    **dict.fromkeys(("diarize", "search", "cluster"), "talkers"),
    **dict.fromkeys(("score", "evaluate", "trials", "cosine", "normalise", "fuse"), "evaluation"),
    **dict.fromkeys(("train", "adapt", "calibrate", "validate"), "training"),
    "experiment": "evaluation",
}
FAILED, CLOSED_PIPE = 2, 141
OUT_OF_MEMORY = "ran out of memory; give it more, set IDIOPHONE_THREADS lower, or choose a part of a long recording"

atexit.register(gc.freeze)  # Python's last search for garbage would take a tenth of a comparison's time


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input, a full disk or a lack of memory gives one message, and an exit status of 2."""
    try:
        _run_command(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        sys.exit(CLOSED_PIPE)
    except BaseException as error:  # a panic in a Rust extension is no Exception
        if isinstance(error, InputError | CycloptsError):
            tell(f"idiophone: {error}" + (f" ({OUT_OF_MEMORY})" if is_out_of_memory(error) else ""))
        elif is_out_of_memory(error):
            tell(f"idiophone: {OUT_OF_MEMORY}")
        elif isinstance(error, OSError):
            tell(f"idiophone: {error}")
        else:
            raise
        sys.exit(FAILED)


def _run_command(arguments: Sequence[str]) -> None:
    app = App(
        name="idiophone",
        help="Compare voices phone by phone, and get a calibrated likelihood ratio.",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, name in enumerate(arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS):
        module = importlib.import_module(f"idiophone.cli.{COMMANDS[name]}")
        app.command(getattr(module, f"{name}_" if keyword.iskeyword(name) else name), name, sort_key=order)
    app(arguments, exit_on_error=False, print_error=False)
    sys.stdout.flush()
