"""The command line: reads the arguments, runs a subcommand and returns its exit status."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from reprokit import __version__
from reprokit.core.errors import UsageError
from reprokit.core.numerics import extension

_COMMANDS = {
    "check": "run a command on several ranks or threads, and compare what it writes",
    "diff": "compare two files or folders",
    "pipeline": "find the rules of a Snakemake pipeline that do not reproduce",
    "init": "write a short config to start from",
    "audit": "run the audits of a config through Snakemake",
    "bless": "store an audit's results as the golden copy that later runs must match",
    "bisect": "find the first version or commit whose results differ",
    "layers": "find the layers on which two backends of an ONNX model differ",
    "report": "show a saved result again, and write its reports",
    "doctor": "show which MPI, launcher, Slurm, GPUs and file readers this machine has",
}
_EXAMPLE = "reprokit check --auto --ranks 1,2,4 -- ./solver input.nml"


def run() -> NoReturn:
    """Run the `reprokit` program, and exit with its status.

    A diff skips Python's garbage collection and shutdown, which often take longer than it does.
    """
    if sys.argv[1:2] != ["diff"]:
        sys.exit(main())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # it uses no BLAS
    gc.set_threshold(1_000_000)
    status = main()
    if "mpi4py.MPI" in sys.modules:  # which must be finalised
        sys.exit(status)
    atexit._run_exitfuncs()
    sys.stderr.flush()
    os._exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status.

    Status 1 means `different` and nothing else, so whatever goes wrong ends in 2.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="reprokit",
        description="Does a program give the same answer? If not, where does it first go wrong?",
        epilog="commands:\n"
        + "".join(f"  {name:<10}{what}\n" for name, what in _COMMANDS.items())
        + f"\nexample:\n  {_EXAMPLE}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action="version", version=f"reprokit {__version__} ({extension.KERNEL})"
    )
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND")
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments:
        parser.print_help(sys.stderr)
        return 2
    command = parser.parse_args(arguments[:1]).command
    try:
        status: int = import_module(f"{__name__}.{command}").main(arguments[1:])
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, OSError) as error:
        from reprokit.report.wording import visible

        print("reprokit:", visible(error, keep="\n"), file=sys.stderr)
    except KeyboardInterrupt:
        print("reprokit: interrupted", file=sys.stderr)
    except Exception as error:
        import traceback

        if str(error).startswith("Symlink loop"):  # before Python 3.13, that is no OSError
            print(f"reprokit: {error}", file=sys.stderr)
        else:
            traceback.print_exc()
    return 2


def subparser(name: str, example: str) -> argparse.ArgumentParser:
    """Return a subcommand's parser, with its description and this example in its help."""
    return argparse.ArgumentParser(
        prog=f"reprokit {name}",
        description=_COMMANDS[name][0].upper() + _COMMANDS[name][1:] + ".",
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def count(text: str) -> int:
    """Parse an argument that must be a whole number above 0."""
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
