"""What a model takes, and each picture, text or sound as a row of its inputs."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from convert.data.array_files import ARRAY_SUFFIXES
from convert.data.geometry import Fit, fit_of
from convert.data.images import (
    IMAGE_SUFFIXES,
    channel_axis,
    image_size,
    in_eight_bits,
    open_image,
    picture_row,
)
from convert.data.sound import SOUND_SUFFIXES, Sounds, read_sound, sound_of
from convert.data.sound_features import SPECTROGRAM, extractor
from convert.data.text import MAX_CHARACTERS, TEXT_SUFFIXES, TOKENIZER, Text, Tokenizer, Tokens, texts_in
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.recipe.buckets import HEIGHT, LENGTH, WIDTH
from convert.serving.card import ModelCard
from convert.serving.feeds import feeds_in
from convert.system.arrays import Arrays

_KINDS = {
    **dict.fromkeys(IMAGE_SUFFIXES, "a picture"),
    **dict.fromkeys(SOUND_SUFFIXES, "a sound"),
    **dict.fromkeys(TEXT_SUFFIXES, "a text"),
}
_PAIRS = {"never": "single texts", "optional": "texts or pairs of texts", "required": "pairs of texts"}
_QUOTED = 40


@dataclass(frozen=True)
class Item:
    """One input. An array file has whole `feeds`, and anything else one `row` of a batch."""

    name: Path | str
    row: Arrays = field(default_factory=dict)
    feeds: Sequence[Arrays] = ()
    fit: Fit | None = None
    tokens: Tokens | None = None
    filled: int = 0  # the positions of the input that a sound fills
    cut: str | None = None  # what was left out of it, in words


@dataclass(frozen=True)
class Intake:
    card: ModelCard

    @cached_property
    def kind(self) -> str | None:
        """None for a model that takes only arrays."""
        inputs = self.card.inputs
        if len(inputs) == 1 and channel_axis(inputs[0]):
            return "a picture"
        is_text = self.card.text and not any(map(channel_axis, inputs))
        return "a text" if is_text else "a sound" if self.card.sound else None

    @property
    def suffixes(self) -> list[str]:
        return [*ARRAY_SUFFIXES, *(suffix for suffix, kind in _KINDS.items() if kind == self.kind)]

    def refusal(self, problem: str) -> BadInputError:
        takes, fix = {
            "a picture": ("pictures", "Give a file such as a JPEG or a PNG, or a folder of them."),
            "a sound": ("WAV or FLAC sounds", "Give such a file, at any rate, or a folder of them."),
            "a text": ("", "Give each with --text, and the second text of a pair with --pair."),
            None: (
                f"only arrays: {', '.join(map(str, self.card.inputs))}",
                "Give an .npz file keyed by input name. For texts or sounds, export it from hf:ORG/NAME.",
            ),
        }[self.kind]
        takes = _PAIRS[self.card.text.pairs] if self.card.text and not takes else takes
        return BadInputError(f"{problem.rstrip('.')}; this {self.card.noun} takes {takes}.", fix)

    def items(self, given: Any, number: int) -> Iterator[Item]:
        """A string is a text, unless the model takes none and it names a file."""
        name = f"item {number}"
        if isinstance(given, str) and self.kind != "a text" and _names_a_file(given):
            given = Path(given)
        if isinstance(given, Item):
            yield given
        elif isinstance(given, os.PathLike):
            yield from self._from_file(Path(given).expanduser())
        elif isinstance(given, str) or is_pair(given):
            yield self._text((given,) if isinstance(given, str) else tuple(given))
        elif self.kind == "a picture" and isinstance(given, Image.Image | bytes | np.ndarray):
            yield self._picture(given, name)
        elif self.kind == "a sound" and (isinstance(given, np.ndarray) or is_wave_and_rate(given)):
            yield self._sound(given, name)
        else:
            raise self.refusal(f"The {name} is of the type {type(given).__name__}")

    def _from_file(self, file: Path) -> Iterator[Item]:
        kind = _KINDS.get(file.suffix.lower())
        if file.suffix.lower() in ARRAY_SUFFIXES:
            yield Item(file, feeds=feeds_in(file, self.card))
        elif not self.kind or kind not in (self.kind, *[None] * (self.kind != "a text")):
            raise self.refusal(f"{file} is {kind or 'of no known kind'}")
        elif self.card.text:
            if not (texts := texts_in(file, self.card.text.pairs)):
                raise self.refusal(f"{file} holds no text")
            yield from map(self._text, texts)
        else:
            yield (self._sound if self.card.sound else self._picture)(file, file)

    def _picture(self, given: Any, name: Path | str) -> Item:
        if isinstance(given, np.ndarray):
            if given.dtype != np.uint8 or given.ndim < 2 or given.shape[2:] not in ((), (3,), (4,)):
                raise self.refusal(f"The {name} is not an array of uint8, as height x width x RGB")
            given = Image.fromarray(given)
        if isinstance(given, Image.Image):
            picture = in_eight_bits(ImageOps.exif_transpose(given))
        else:
            try:
                picture = open_image(io.BytesIO(given) if isinstance(given, bytes) else given)
            except BadInputError as error:
                raise self.refusal(error.cause) from error
        if not min(picture.size):
            raise self.refusal(f"The {name} is an empty picture")
        spec, steps = self._bucket_for(picture), self.card.steps
        row = {spec.name: picture_row(picture, spec, steps)}
        return Item(name, row, fit=fit_of(picture.size, image_size(spec), steps))

    def _bucket_for(self, picture: Image.Image) -> InputSpec:
        """The smallest that holds it, once a fixed side has set its scale. Else the largest."""
        spec, buckets = self.card.inputs[0], self.card.sizes.buckets if self.card.sizes else {}
        own = dict(zip((WIDTH, HEIGHT), picture.size, strict=True))
        scale = min(
            (n / own[axis] for axis, n in zip(own, image_size(spec), strict=True) if axis not in buckets),
            default=1,
        )
        holding = {axis: [n for n in buckets.get(axis, ()) if n >= own[axis] * scale] for axis in own}
        return spec.sized({axis: each[0] for axis, each in holding.items() if each})

    @property
    def _is_padded_later(self) -> bool:
        return LENGTH in self.card.inputs[0].axes

    def _text(self, texts: Text) -> Item:
        quoted = repr(texts[0][:_QUOTED] + "…" * (len(texts[0]) > _QUOTED))
        if self.kind != "a text" or not self.card.text:
            raise self.refusal(f"{quoted} is a text")
        if self.card.text.pairs == ("never" if texts[1:] else "required"):
            raise self.refusal(f"{quoted} comes {'with' if texts[1:] else 'without'} a second text")
        for text in texts:
            if not text.strip() or len(text) > MAX_CHARACTERS:
                size = (
                    f"has more than {MAX_CHARACTERS:,} characters, the limit" if text.strip() else "is empty"
                )
                raise self.refusal(f"A text {size}")
            if text.encode(errors="replace").decode() != text:
                raise self.refusal(f"{quoted} is not valid UTF-8")
        tokens = self._tokenizer.tokens(texts)
        cut = f"cut from {tokens.count:,} tokens to {tokens.kept:,}" if tokens.count > tokens.kept else None
        row = tokens.row(self.card.inputs)
        if self._is_padded_later:
            rules = self.card.generation
            if cut and not (rules.start if rules else self.card.text.is_cut_by_library):
                flag = "--max-length" if rules else "size in --buckets length"
                raise BadInputError(
                    f"{quoted} has {tokens.count:,} tokens, and the bundle takes up to {tokens.kept:,}.",
                    f"Shorten it, or export the model again with a larger {flag}.",
                )
            row = {name: each[: tokens.kept] for name, each in row.items()}
        return Item(texts[0], row, tokens=tokens, cut=cut)

    def _sound(self, given: Any, name: Path | str) -> Item:
        steps, inputs = self._sounds.steps, self.card.inputs
        try:
            if isinstance(given, Path):
                sound = read_sound(given, steps)
            else:
                wave, rate = (given, steps.rate) if isinstance(given, np.ndarray) else given
                sound = sound_of(wave, rate, steps, f"in {name}")
        except BadInputError as error:
            raise self.refusal(error.cause) from error
        row, most = self._sounds.extract(sound.wave), steps.longest / steps.rate
        cut = f"cut from {sound.seconds:.4g} s to {most:.4g} s" if sound.seconds > most else None
        filled = len(row[inputs[0].name])
        if self._is_padded_later and cut:
            raise BadInputError(
                f"The sound {name} lasts {sound.seconds:.4g} s, and the largest bucket holds {most:.4g} s.",
                "Split it, or export the model again with a larger size in --buckets length.",
            )
        inputs = [spec.sized({LENGTH: filled}) for spec in inputs]
        return Item(name, self._sounds.padded(row, inputs), filled=filled, cut=cut)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        assert self.card.text
        return Tokenizer(self.card.text_of(TOKENIZER), self.card.text)

    @cached_property
    def _sounds(self) -> Sounds:
        steps = self.card.sound
        assert steps
        tables = self.card.text_of(SPECTROGRAM) if steps.features != "waveform" else None
        return Sounds(steps, extractor(steps, self.card.inputs[0].name, tables))


def is_pair(given: Any) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2 and all(isinstance(it, str) for it in given)


def is_wave_and_rate(given: Any) -> bool:
    """As `soundfile.read` returns them."""
    is_two = isinstance(given, tuple | list) and len(given) == 2
    return is_two and isinstance(given[0], np.ndarray) and isinstance(given[1], int | float | np.number)


def _names_a_file(text: str) -> bool:
    return Path(text).suffix.lower() in (*_KINDS, *ARRAY_SUFFIXES) or os.path.isfile(text)  # noqa: PTH113
