"""CSV, TSV and JSON Lines: a row for each example, with a file's path or a text, and its answer."""

import csv
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from convert.data.images import IMAGE_SUFFIXES
from convert.data.labelled.examples import Example, LabelledData
from convert.data.sound import SOUND_SUFFIXES
from convert.data.text import MAX_CHARACTERS
from convert.errors import BadInputError
from convert.system.text_files import open_text

LABELS = (
    "label",
    "labels",
    "class",
    "classname",
    "labelname",
    "category",
    "target",
    "sentiment",
    "goldlabel",
    "y",
)
_TRANSCRIPTS = ("transcript", "transcription", "text", "sentence", "normalizedtext")
_TEXTS = (
    "text",
    "sentence",
    "review",
    "content",
    "tweet",
    "comment",
    "text1",
    "texta",
    "sentence1",
    "premise",
)
_TEXTS_OF_PAIRS = (*_TEXTS, "question1", "query")
_SECOND_TEXTS = ("textpair", "pair", "text2", "textb", "sentence2", "hypothesis", "question2", "passage")
_PATHS = ("path", "file", "filename", "filepath", "image", "imagepath", "audio", "audiofilepath", "wav")
_NAMES = {*LABELS, *_TRANSCRIPTS, *_TEXTS_OF_PAIRS, *_SECOND_TEXTS, *_PATHS}
_NUMBERING = ("", "id", "idx", "index", "unnamed0")
_FOLDERS = ("", "images", "clips", "wavs", "audio")
_MEDIA = (*IMAGE_SUFFIXES, *SOUND_SUFFIXES)
_LOOKED_AT, _MOST_TITLES = 50, 10
_FIX = "Name the columns in the first line: path or text, and label or transcript."

Row = dict[str, str]
# With its line's number. In place of a row that cannot be read, the reason.
Rows = Callable[[], Iterator[tuple[int, Row | str]]]


@dataclass(frozen=True)
class _Columns:
    given: Sequence[str]
    truth: str
    are_files: bool
    are_transcripts: bool = False


def table(file: Path, *, wants_transcripts: bool = False) -> LabelledData:
    read = _json_lines if "json" in file.suffix.lower() else _delimited
    return _examples(file, read(file), wants_transcripts)


def json_list(file: Path, records: list[Any], *, wants_transcripts: bool) -> LabelledData:
    return _examples(file, lambda: enumerate(map(_row_of, records), 1), wants_transcripts)


def _examples(file: Path, rows: Rows, wants_transcripts: bool) -> LabelledData:
    firsts = [row for _, row in islice(rows(), _LOOKED_AT) if isinstance(row, dict)]
    columns = _columns(file, firsts, wants_transcripts)

    def read() -> Iterator[Example]:
        for number, row in rows():
            name = f"{file.name}, line {number}"
            if isinstance(row, str):
                yield Example(name, problem=row)
            elif empty := [key for key in (*columns.given, columns.truth) if not row.get(key, "").strip()]:
                yield Example(name, problem=f"its column {empty[0]} is empty")
            elif columns.are_files:
                stated = row[columns.given[0]].strip()
                yield Example(f"{name} ({stated})", find_file(stated, file), row[columns.truth].strip())
            else:
                yield Example(name, tuple(row[key] for key in columns.given), row[columns.truth].strip())

    return LabelledData("transcripts" if columns.are_transcripts else "classes", read)


def find_file(stated: str, listing: Path, folders: Sequence[Path] = ()) -> Path:
    """From the listing's folder, a usual one beside it, or the current one."""
    path, home = Path(stated.replace("\\", "/").replace("\0", "")), listing.parent
    places = (*(home / name for name in (*_FOLDERS, listing.stem)), *folders, Path())
    return next((place / path for place in places if os.path.isfile(place / path)), home / path)  # noqa: PTH113


def _columns(file: Path, rows: Sequence[Row], wants_transcripts: bool) -> _Columns:
    keys = list(dict.fromkeys(key for row in rows for key in row if key not in _NUMBERING))

    def named(names: Sequence[str]) -> str | None:
        return next((name for name in names if name in keys), None)

    def holds(key: str, suffixes: tuple[str, ...]) -> bool:
        return 2 * sum(row.get(key, "").strip().lower().endswith(suffixes) for row in rows) >= len(rows)

    def sole(*taken: str | None) -> str | None:
        left = [key for key in keys if key not in taken]
        return left[0] if len(left) == 1 else None

    if files := next((key for key in keys if holds(key, _MEDIA)), None):
        label, words = named(LABELS), named(_TRANSCRIPTS) if holds(files, SOUND_SUFFIXES) else None
        if truth := (wants_transcripts and words) or label or words or sole(files):
            return _Columns([files], truth, True, wants_transcripts or truth == words)
    else:
        label, second = named(LABELS), named(_SECOND_TEXTS)
        text = named(_TEXTS_OF_PAIRS if second else _TEXTS) or (label and sole(label))
        if not text and not label and len(keys) in (2, 3) and keys[0].isdecimal():
            label = min(
                keys, key=lambda key: (len({row.get(key) for row in rows}), len(rows[0].get(key, "")))
            )
            return _Columns([key for key in keys if key != label], label, False)
        if text and (label := label or sole(text, second)):
            return _Columns([text, *filter(None, [second])], label, False)
    has = f"Its columns are {', '.join(keys[:10])}." if keys else "It has no row that can be read."
    raise BadInputError(f"Cannot tell the inputs and the labels in {file}. {has}", _FIX)


def _has_file(cells: Sequence[str]) -> bool:
    return any(cell.strip().lower().endswith(_MEDIA) for cell in cells)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _json_lines(file: Path) -> Rows:
    def rows() -> Iterator[tuple[int, Row | str]]:
        with open_text(file, "table") as lines:
            for number, line in ((at, line) for at, line in enumerate(lines, 1) if line.strip()):
                try:
                    yield number, _row_of(json.loads(line))
                except (ValueError, RecursionError):
                    yield number, "it is not JSON"

    return rows


def _row_of(record: Any) -> Row | str:
    if not isinstance(record, dict):
        return "it is not a JSON object"
    # The `datasets` library writes a file as an object that holds its path.
    values = {key: it.get("path") if isinstance(it, dict) else it for key, it in record.items()}
    return {_key(key): str(it) for key, it in values.items() if isinstance(it, str | int | float)}


def _delimited(file: Path) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHARACTERS))
    with open_text(file, "table") as lines:
        top = list(islice(((at, line) for at, line in enumerate(lines, 1) if line.strip()), _MOST_TITLES))
    # Spreadsheets put titles, or a line that names the separator, above the header.
    headers = (each for each in top if len(_NAMES & set(map(_key, re.split("[\t,;|]", each[1])))) > 1)
    first_at, first = next(headers, top[0] if top else (1, ""))
    marks = "\t" if "\t" in first else ",;|" if file.suffix.lower() == ".csv" else "|,; "
    dialect: dict[str, Any] = {
        "delimiter": max(marks, key=re.sub('"[^"]*"', "", first).count),
        "skipinitialspace": True,
    }

    def records() -> Iterator[tuple[int, list[str]]]:
        with open_text(file, "table") as lines:
            reader, start = csv.reader(islice(lines, first_at - 1, None), strict=True, **dialect), first_at
            try:
                for cells in reader:
                    yield from [(start, cells)] * any(map(str.strip, cells))
                    start = reader.line_num + first_at
            except (csv.Error, UnicodeError) as error:
                raise BadInputError(
                    f"{file}, line {start}, cannot be read: {error}.", "Check its quotes."
                ) from error

    try:
        deque(records(), maxlen=0)
    except BadInputError:
        if dialect["delimiter"] != "\t":
            raise
        dialect["quoting"] = csv.QUOTE_NONE  # as in GLUE's files, where a quote is a character like any other
    firsts = [cells for _, cells in islice(records(), 2)]
    head, second = [*firsts, [], []][:2]
    has_header = not _NAMES.isdisjoint(map(_key, head)) or (_has_file(second) and not _has_file(head))
    keys = list(map(_key, head)) if has_header else [str(at) for at in range(1, len(head) + 1)]

    def rows() -> Iterator[tuple[int, Row | str]]:
        yield from ((at, "it is above the header") for at, _ in top if at < first_at)
        for number, cells in islice(records(), has_header, None):
            is_whole = len(cells) >= len(keys) and not any(cells[len(keys) :])
            yield (
                number,
                dict(zip(keys, cells, strict=False))
                if is_whole
                else f"it has {len(cells)} columns, not {len(keys)}",
            )

    return rows
