"""Messages in the command line's own terms, on any console."""

import codecs
import io
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def prepare_streams() -> None:
    """Spell out what the console's encoding cannot show."""
    codecs.register_error("formulareg", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="formulareg")


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    from formulareg.render.document import spelt_out

    assert isinstance(error, UnicodeEncodeError)
    return spelt_out(error.object[error.start : error.end], "ascii"), error.end


def say(kind: str, message: object, flags: Mapping[str, str] | None = None) -> None:
    """Write a message to stderr as it is, and then the flags for any options that it names."""
    print(f"formulareg: {kind}: {message}", file=sys.stderr)
    names = getattr(message, "options", ())
    if pairs := [f"{flags[name]} for {name}=" for name in names if flags and name in flags]:
        print(f"On the command line, write {'; '.join(pairs)}", file=sys.stderr)


@contextmanager
def warnings_as_messages(ours: type[Warning], flags: Mapping[str, str]) -> Iterator[None]:
    """Show each warning once, without the line of Python that raised it."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", ours)
        warnings.showwarning = lambda message, *_, **__: say("warning", message, flags)
        yield
