"""The feature extraction that a bundle records for a sound: a waveform, or a log-mel spectrogram."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np

from convert.results.serving import SoundSteps
from convert.system.arrays import Arrays

SPECTROGRAM = "spectrogram.json"  # its `window`, and its mel `filters` as frequencies x bands
_VARIANCE_FLOOR = 1e-7
_PREEMPHASIS = 0.97
_WHISPER_DECADES = 8  # below the loudest value, all is alike to it


def extractor(steps: SoundSteps, name: str, tables: str | None) -> Callable[[np.ndarray], Arrays]:
    """`name` is that of the model's main input, and `tables` the content of the spectrogram's file."""
    arrays = {key: np.array(values) for key, values in json.loads(tables or "{}").items()}
    features = partial(_FEATURES[steps.features], steps, **arrays)

    def extract(wave: np.ndarray) -> Arrays:
        values, real = features(wave)
        return {name: values, "attention_mask": np.arange(len(values)) < real}

    return extract


def _waveform(steps: SoundSteps, wave: np.ndarray) -> tuple[np.ndarray, int]:
    return (wave - wave.mean()) / np.sqrt(wave.var() + _VARIANCE_FLOOR) if steps.normalise else wave, len(
        wave
    )


def _whisper(
    steps: SoundSteps, wave: np.ndarray, window: np.ndarray, filters: np.ndarray
) -> tuple[np.ndarray, int]:
    """Bands x frames, of the sound padded to its full length."""
    whole = np.pad(np.pad(wave, (0, steps.longest - len(wave))), len(window) // 2, "reflect")
    logs = np.log10(_mel_powers(_frames(whole, window, steps)[:-1], window, filters).clip(1e-10))
    return (logs.clip(logs.max() - _WHISPER_DECADES).T - steps.mean) / steps.std, filters.shape[1]


def _kaldi(
    steps: SoundSteps, wave: np.ndarray, window: np.ndarray, filters: np.ndarray
) -> tuple[np.ndarray, int]:
    """Frames x bands."""
    logs = _filter_bank(wave, window, filters, steps)
    return (logs - steps.mean) / steps.std, len(logs)


def _stacked_kaldi(
    steps: SoundSteps, wave: np.ndarray, window: np.ndarray, filters: np.ndarray
) -> tuple[np.ndarray, int]:
    """Of 16-bit values. Each band is normalised by itself, and two frames make one row."""
    logs = _filter_bank(wave * 2**15, window, filters, steps)
    logs = (logs - logs.mean(0)) / np.sqrt(logs.var(0, ddof=int(len(logs) > 1)) + _VARIANCE_FLOOR)
    even = np.pad(logs, ((0, len(logs) % 2), (0, 0)), constant_values=steps.padding_value)
    return even.reshape(-1, 2 * logs.shape[1]), len(logs) // 2


def _filter_bank(wave: np.ndarray, window: np.ndarray, filters: np.ndarray, steps: SoundSteps) -> np.ndarray:
    frames = _frames(wave, window, steps)
    frames = frames - frames.mean(1, keepdims=True)
    frames = frames - _PREEMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])
    return np.log(_mel_powers(frames, window, filters).clip(np.finfo(np.float32).eps))


def _frames(wave: np.ndarray, window: np.ndarray, steps: SoundSteps) -> np.ndarray:
    long_enough = np.pad(wave.astype(float), (0, max(0, len(window) - len(wave))))
    return np.lib.stride_tricks.sliding_window_view(long_enough, len(window))[:: steps.hop]


def _mel_powers(frames: np.ndarray, window: np.ndarray, filters: np.ndarray) -> np.ndarray:
    return np.abs(np.fft.rfft(frames * window, 2 * (len(filters) - 1))) ** 2 @ filters


_FEATURES: dict[str, Callable[..., tuple[np.ndarray, int]]] = {
    "waveform": _waveform,
    "whisper": _whisper,
    "kaldi": _kaldi,
    "stacked-kaldi": _stacked_kaldi,
}
