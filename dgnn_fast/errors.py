"""The error that stands for a user's mistake, and how it names options."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)

_SWITCHES = {"bipartite", "history", "overwrite", "refit", "resume", "rewind"}
_SWITCHES |= {"skip-bad-rows", "undirected"}
_TAKE_A_WORD = "device|late|model|precision|preset|protocol|task|time-unit"
_PROSE = "a|and|for|has|is|must|of|or|takes|to|when"
# Commands in backticks and quoted text come first, so that they stay as they are.
_OPTION = re.compile(
    rf"""`[^`]*`|(?<!\w)'[^']*'
    |(?<![\w/-])--(?:
        ({_TAKE_A_WORD})\ (?!(?:{_PROSE})\b)([a-z][\w-]*)
        |([a-z]+(?:-[a-z]+)*)(?:\ ('[^']*'|-?\d(?:[\w.]*\w)?|[A-Z]{{2,}}\b|\w+(?:,\w+)+))?
    )""",
    re.VERBOSE,
)


class InputError(ValueError):
    """Bad data, settings or files: a mistake that the caller can correct. It is a `ValueError`.

    The command line prints it and exits with status 2. Code that raises it writes options as flags,
    such as `--max-gap 30d`. In Python they are shown as keywords: `max_gap='30d'`.

    Examples:
        >>> try:
        ...     dgnn_fast.fit(events[:1])
        ... except dgnn_fast.InputError as error:
        ...     print(error)
        training needs more events than 1
    """

    def __str__(self) -> str:
        message = super().__str__()
        return message if _ON_COMMAND_LINE.get() else _OPTION.sub(_as_keyword, message)


@contextmanager
def command_line() -> Iterator[None]:
    """Errors shown in this block name flags."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def _as_keyword(match: re.Match[str]) -> str:
    flag, value = match[1] or match[3], match[2] or match[4] or ""
    if not flag:
        return match[0]
    if not value and match.string.startswith(" must ", match.end()):
        return flag.replace("-", "_")
    if flag.startswith("no-") or flag in _SWITCHES:
        value = str(flag in _SWITCHES)
    elif value and not re.fullmatch(r"'.*'|-?[\d.]+|[A-Z]+", value):
        value = repr(value)
    return f"{flag.removeprefix('no-').replace('-', '_')}={value}"
