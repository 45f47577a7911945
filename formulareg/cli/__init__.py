"""The `formulareg` command: results on stdout, messages on stderr, and an exit status."""

import gc
import os
import sys
from collections.abc import Sequence

from formulareg.cli.arguments import parse
from formulareg.cli.console import prepare_streams, say, warnings_as_messages

_FAILED, _BAD_INPUT = 1, 2
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # what a shell reports for SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    prepare_streams()
    try:
        status = _run(argv)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except MemoryError:
        say("error", "out of memory. Try --stream, or --absorb for a factor with many levels.")
        return _FAILED
    except OSError as error:
        # Python flushes stdout once more as it exits, and would report the failure again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        say("error", str(error))
        return _FAILED


def _run(argv: Sequence[str] | None) -> int:
    try:
        arguments = parse(argv)
    except SystemExit as finished:  # after --help, --version or a usage error
        return int(finished.code or 0)

    # Reading the flags needs none of the numerical libraries. Importing them makes no garbage,
    # and looking for some, then and at exit, would take a sixth of a short run.
    gc.disable()
    from formulareg.cli.commands import COMMANDS
    from formulareg.errors import FormulaRegError, FormulaRegWarning

    gc.freeze()
    gc.enable()

    try:
        with warnings_as_messages(FormulaRegWarning, arguments.flags):
            COMMANDS[arguments.command](arguments)
    except FormulaRegError as error:
        say("error", error, arguments.flags)
        return _BAD_INPUT
    return 0
