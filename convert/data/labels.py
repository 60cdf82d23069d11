"""A file of class names."""

import json
from pathlib import Path

from convert.errors import BadInputError, brief
from convert.system.text_files import read_text

_MOST_CLASSES = 1 << 20


def read_labels(path: Path) -> list[str]:
    """One name a line, or JSON: a list, or names by number as in a transformers config or Keras's index."""
    text = read_text(path, "list of labels")
    fix = "Give one name a line, or JSON that lists the names or maps each number to its name."
    try:
        names = _from_json(text) if path.suffix.lower() == ".json" else text.rstrip().split("\n")
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise BadInputError(f"{path} is not a list of labels: {brief(error, 120)}.", fix) from error
    if not any(name.strip() for name in names):
        raise BadInputError(f"{path} holds no label.", fix)
    return [name.strip() for name in names]


def _from_json(text: str) -> list[str]:
    data = json.loads(text)
    table = dict(enumerate(data)) if isinstance(data, list) else data.get("id2label", data)
    names = {int(key): name[-1] if isinstance(name, list) else name for key, name in table.items()}
    return [
        str(index if names.get(index) in (None, "") else names[index])
        for index in range(min(max(names) + 1, _MOST_CLASSES))
    ]
