"""Sounds as model inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convert.data.samples import SampleKind
from convert.errors import BadInputError, brief, require
from convert.graph.input_spec import InputSpec
from convert.results.serving import SoundSteps
from convert.system.arrays import Arrays

SPEECH = sorted((Path(__file__).parent / "speech").glob("*.flac"))
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
_LOWEST_RATE = 1000


@dataclass(frozen=True)
class Sound:
    wave: np.ndarray  # mono, at the model's rate, and no longer than it takes
    seconds: float  # before it was cut


@dataclass(frozen=True)
class Sounds:
    steps: SoundSteps
    extract: Callable[[np.ndarray], Arrays]  # gives one row of each input, not yet padded
    kind: SampleKind = "sound"
    suffixes: tuple[str, ...] = SOUND_SUFFIXES
    described: str = "WAV or FLAC sounds"

    def built_in(self, inputs: Sequence[InputSpec]) -> dict[str, Arrays]:
        waves = {path.stem: read_sound(path, self.steps).wave for path in SPEECH}
        waves["full"] = np.resize(np.concatenate(list(waves.values()))[::-1], self.steps.longest)[::-1]
        return {name: self.padded(self.extract(wave), inputs) for name, wave in waves.items()}

    def rows(self, file: Path, inputs: Sequence[InputSpec]) -> Iterator[Arrays]:
        yield self.padded(self.extract(read_sound(file, self.steps).wave), inputs)

    def padded(self, row: Arrays, inputs: Sequence[InputSpec]) -> Arrays:
        fitted = {}
        for spec in inputs:
            value = 0 if spec.name == "attention_mask" else self.steps.padding_value
            fitted[spec.name] = np.full(spec.shape[1:], value, spec.dtype)
            fitted[spec.name][: len(row[spec.name])] = row[spec.name][: spec.shape[1]]
        return fitted


def read_sound(path: Path, steps: SoundSteps) -> Sound:
    """Reads little more than the model takes, however long the file is."""
    soundfile = require("soundfile", "sound")
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            frames, rate = file.frames, file.samplerate
            wave = file.read(_needed(rate, steps), "float32", always_2d=True)
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or brief(error)
        raise BadInputError(
            f"Cannot read the sound {path}: {cause.rstrip('.')}.", "Replace or remove it."
        ) from error
    whole = (
        frames if len(wave) == _needed(rate, steps) else len(wave)
    )  # a stream's header can claim any length
    return Sound(sound_of(wave, rate, steps, path).wave, whole / rate)


def sound_of(wave: np.ndarray, rate: Any, steps: SoundSteps, name: object) -> Sound:
    """`wave` is mono, or has its channels along its shorter axis. Integers span their type's range."""
    if wave.ndim not in (1, 2) or wave.dtype.kind not in "fi" or not wave.size or not np.isfinite(wave).all():
        problem = "empty" if not wave.size else "not one or two axes of finite floats or signed integers"
        raise BadInputError(f"The sound {name} is {problem}.", "Replace or remove it.")
    if not isinstance(rate, int | float | np.integer) or not _LOWEST_RATE <= rate < np.inf:
        cause = f"The sound {name} has a sampling rate of {rate!r}."
        raise BadInputError(cause, f"It must be {_LOWEST_RATE:,} Hz or more.")
    scale = -np.iinfo(wave.dtype).min if wave.dtype.kind == "i" else 1
    mono = wave if wave.ndim == 1 else wave.mean(int(wave.shape[1] <= wave.shape[0]))
    kept = (mono[: _needed(float(rate), steps)] / scale).astype(np.float32)
    if rate != steps.rate:
        kept = require("soxr", "sound").resample(kept, rate, steps.rate)
    return Sound(kept[: steps.longest] if kept.size else np.zeros(1, np.float32), len(mono) / rate)


def _needed(rate: float, steps: SoundSteps) -> int:
    """With a second to spare, for the resampler's filter."""
    return int((steps.longest / steps.rate + 1) * rate)
