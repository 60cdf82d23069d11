"""Data in folders: one for each class, masks beside pictures, or transcripts beside sounds."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from convert.data.images import IMAGE_SUFFIXES
from convert.data.labelled.examples import Example, LabelledData
from convert.data.labels import read_labels
from convert.data.sound import SOUND_SUFFIXES
from convert.errors import BadInputError
from convert.system.folders import walk_files
from convert.system.text_files import read_text

TEXTS = (".txt",)
_KINDS = {IMAGE_SUFFIXES: "a picture", SOUND_SUFFIXES: "a sound", TEXTS: "a text"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
_CLASS_LISTS = ("classes.txt", "labels.txt", "obj.names", "class_names.txt")
_MASK_MARK = re.compile(r"[_.-](mask|seg|segmentation|label|gt)$", re.IGNORECASE)
_LOOKED_AT = 1000


def data_files(folder: Path, suffixes: Sequence[str] = ()) -> Iterator[Path]:
    """Without what a file manager has left there."""
    for file in walk_files(folder):
        is_litter = _LITTER.intersection(part.lower() for part in file.relative_to(folder).parts)
        if not is_litter and (not suffixes or file.suffix.lower() in suffixes):
            yield file


def child_named(folder: Path, names: Sequence[str]) -> Path | None:
    """The first of these that is there, in any case."""
    own = {each.name.lower(): each for each in folder.iterdir()}
    return next((own[name] for name in names if name in own), None)


def class_list(*folders: Path) -> list[str]:
    files = (child_named(folder, _CLASS_LISTS) for folder in folders if folder.is_dir())
    return read_labels(file) if (file := next(filter(None, files), None)) else []


def usual_suffixes(folder: Path) -> tuple[str, ...]:
    """Those of the kind of file that it holds. Texts count only where there is nothing else."""
    seen = Counter(file.suffix.lower() for file in islice(data_files(folder), _LOOKED_AT))
    counts = {suffixes: sum(seen[each] for each in suffixes) for suffixes in _KINDS}
    return max(counts, key=lambda each: counts[each] / (4 if each is TEXTS else 1))


def class_folders(folder: Path) -> LabelledData:
    suffixes = usual_suffixes(folder)

    def read() -> Iterator[Example]:
        for file in data_files(folder):
            name = file.relative_to(folder)
            if not name.parts[1:]:
                if file.suffix.lower() in suffixes and suffixes is not TEXTS:
                    yield Example(str(name), problem="it is in no class's folder")
            elif file.suffix.lower() not in suffixes:
                yield Example(str(name), problem=f"it is not {_KINDS[suffixes]}")
            else:
                try:
                    yield Example(
                        str(name), (read_text(file, "text"),) if suffixes is TEXTS else file, name.parts[0]
                    )
                except BadInputError as error:
                    yield Example(str(name), problem=error.cause)

    return LabelledData("classes", read)


def masks(pictures: Path, masks: Path) -> LabelledData:
    """A mask has its picture's path and stem, perhaps with an ending such as _mask."""

    def read() -> Iterator[Example]:
        found = {}
        for file in data_files(masks, IMAGE_SUFFIXES):
            name = str(file.relative_to(masks))
            stem = name.removesuffix(file.suffix)
            found[stem] = name
            found.setdefault(_MASK_MARK.sub("", stem), name)
        for file in data_files(pictures, IMAGE_SUFFIXES):
            name = str(file.relative_to(pictures))
            if mask := found.get(name.removesuffix(file.suffix)):
                yield Example(name, file, masks / mask)
            else:
                yield Example(name, problem=f"{masks.name} has no mask for it")

    return LabelledData("masks", read, class_list(masks.parent))


def transcripts(folder: Path) -> LabelledData:
    """Each in a text file of the sound's name or, as in LibriSpeech, on its line of a .trans.txt."""

    def read() -> Iterator[Example]:
        listed: dict[str, str] = {}
        current = None
        for file in data_files(folder, SOUND_SUFFIXES):
            name, own = str(file.relative_to(folder)), _beside(file)
            try:
                if file.parent != current:
                    texts = (read_text(each, "transcript") for each in file.parent.glob("*.trans.txt"))
                    listed = dict(line.partition(" ")[::2] for text in texts for line in text.split("\n"))
                    current = file.parent
                text = read_text(own, "transcript") if own else listed.get(file.stem, "")
                yield Example(name, file, text, "" if text.strip() else "it has no transcript")
            except BadInputError as error:
                yield Example(name, problem=error.cause)

    return LabelledData("transcripts", read)


def has_transcripts(folder: Path) -> bool:
    sounds = islice(data_files(folder, SOUND_SUFFIXES), 10)
    return any(_beside(file) or any(file.parent.glob("*.trans.txt")) for file in sounds)


def _beside(sound: Path) -> Path | None:
    return next(filter(Path.is_file, map(sound.with_suffix, (".txt", ".TXT", ".lab"))), None)
