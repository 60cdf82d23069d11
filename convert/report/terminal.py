"""Terminal output in which users' text stays text."""

import re
from typing import TextIO

from rich.console import Console

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\u2028\u2029\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out control characters, so that a node's name cannot move the cursor or forge a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def console(*, stderr: bool = False, file: TextIO | None = None) -> Console:
    """A console that reads no markup or emoji codes in strings: style with `rich.text.Text`."""
    return Console(stderr=stderr, file=file, markup=False, emoji=False, highlight=False)
