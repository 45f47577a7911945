"""Messages in the command line's own terms, on any console."""

import codecs
import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_SPELT_OUT = {"σ": "sigma", "λ": "lambda", "Σ": "sum", "²": "^2", "½": "1/2", "·": "*", "−": "-"}
_KEYWORD = re.compile(
    r"""(?<![/\\])\b"""  # not the folder in data/time=3
    r"""(weights|se|cluster|absorb|ridge|loss|solver|missing|kind|alpha|focus|time)="""
    r"""(?:"(\w+)"|(?=([-\w'])))?"""
)


def prepare_streams() -> None:
    """Spell out what the console's encoding cannot show."""
    codecs.register_error("formulareg", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="formulareg")


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    symbols = error.object[error.start : error.end]
    return "".join(_SPELT_OUT.get(s) or ascii(s)[1:-1] for s in symbols), error.end


def say(kind: str, message: str) -> None:
    """Write to stderr, with options spelt as flags: ridge="cv" becomes --ridge cv."""
    print(f"formulareg: {kind}: {_KEYWORD.sub(_as_flag, message)}", file=sys.stderr)


def _as_flag(keyword: re.Match[str]) -> str:
    name, quoted, following = keyword.groups()
    return f"--{name} {quoted or ''}" if quoted or following else f"--{name}"


@contextmanager
def warnings_as_messages(ours: type[Warning]) -> Iterator[None]:
    """Show each warning once, without the line of Python that raised it."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", ours)
        warnings.showwarning = lambda message, *_, **__: say("warning", str(message))
        yield
