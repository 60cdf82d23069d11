"""Users' text inside HTML, XML and Markdown, where it stays text."""

import html
import re
from typing import Any

from convert.report.terminal import printable

# An underscore inside a word marks nothing. GitHub links an address unless its colon or dot is escaped.
_MARKDOWN = re.compile(
    r"[\\`*\[\]<>|~#!&$@]|(?<![^\W_])_|_(?![^\W_])|:(?=[/\w+-]+:|//)|(?<=www)\.", re.IGNORECASE
)
_OPENS_A_BLOCK = re.compile(r"^(\s*\d*)([-+=]|(?<=\d)[.)](?= ))")


def as_html(value: Any) -> str:
    return html.escape(printable(str(value)))


def as_markdown(text: str) -> str:
    return _OPENS_A_BLOCK.sub(r"\1\\\2", _MARKDOWN.sub(r"\\\g<0>", printable(text).strip()))
