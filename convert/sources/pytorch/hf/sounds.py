"""A feature extractor as recorded steps, checked against the library's own features."""

import inspect
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers
from transformers.audio_utils import mel_filter_bank, window_function

from convert.data.sound import SPEECH, Sounds, read_sound
from convert.data.sound_features import SPECTROGRAM, extractor
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.recipe.buckets import LENGTH
from convert.results.serving import Head, PreprocessingCheck, SoundSteps
from convert.sources.pytorch.hf.loading import Repository
from convert.sources.pytorch.hf.modality import Modality, Padded, batch_of, stated_length
from convert.sources.pytorch.hf.sound_masks import ignore_padding
from convert.system.arrays import Arrays

DEFAULT_SECONDS = 10
LIMIT = 1e-3  # as a root mean square, over that of the features
_KALDI_WINDOW, _KALDI_HOP, _KALDI_BINS, _KALDI_LOWEST = 400, 160, 257, 20
_MASK = "attention_mask"


def sounds_of(repository: Repository, module: Any) -> Modality:
    library, recipe = repository.load(transformers.AutoFeatureExtractor), repository.recipe
    accepted, name = inspect.signature(module.forward).parameters, module.main_input_name
    steps, tables = steps_of(library)

    def alone(wave: np.ndarray) -> Arrays:
        features = library(wave, sampling_rate=steps.rate, return_tensors="np")
        return {key: np.asarray(value[0]) for key, value in features.items() if key in (name, _MASK)}

    def extract(wave: np.ndarray) -> Arrays:
        return {_MASK: np.ones(len((row := alone(wave))[name]), np.int64), **row}

    full, half = (alone(np.sin(np.arange(steps.longest // part, dtype=np.float32))) for part in (1, 2))
    if name not in full:
        cause = f"The feature extractor of {recipe.source} does not give the model's input, {name}."
        raise BadInputError(cause, "Save the model's own feature extractor beside it.")
    is_fixed, usual = full[name].shape == half[name].shape, len(full[name])
    if is_fixed and LENGTH in recipe.buckets:
        raise BadInputError(f"{recipe.source} takes sounds of one length.", "Leave out --buckets length.")
    length = usual if is_fixed else stated_length(recipe, [name, _MASK]) or usual
    steps = replace(steps, longest=_longest(steps, length, usual))
    inputs = [InputSpec(name, (batch_of(recipe), length, *full[name].shape[1:]), "float32")]
    if _MASK in accepted and not is_fixed:  # the library pads a fixed spectrogram too
        inputs.append(InputSpec(_MASK, inputs[0].shape[:2], "int64"))
        ignore_padding(module)
    sounds, speech = Sounds(steps, extract), read_sound(SPEECH[0], steps).wave
    speech = speech[: max(1, steps.longest * 3 // 4)]
    what = f"{len(speech) / steps.rate:.1f} s of speech padded to {steps.longest / steps.rate:g} s"
    bare = {it.name: row.astype(it.dtype) for it in inputs if (row := alone(speech).get(it.name)) is not None}
    padded = None if is_fixed else Padded(what, sounds.padded(extract(speech), inputs), bare)
    check = PreprocessingCheck("sound", _described(steps), "library", type(library).__name__)
    if tables is None and full[name].ndim > 1:
        note = "Its features cannot be recorded, so the bundle takes only arrays."
        check = replace(check, steps=f"mono at {steps.rate:,} Hz", passed=False, notes=[note])
        return Modality(inputs, sounds, check, padded=padded)
    text = json.dumps({key: np.asarray(table).tolist() for key, table in tables.items()}) if tables else None
    error = _error(replace(sounds, extract=extractor(steps, name, text)), sounds, inputs)
    check = replace(check, error=error, limit=LIMIT, passed=error <= LIMIT)
    files, fill = {SPECTROGRAM: text} if text else {}, {name: steps.padding_value}
    return Modality(inputs, sounds, check, sound=steps, files=files, padded=padded, fill=fill)


def steps_of(library: Any) -> tuple[SoundSteps, dict[str, np.ndarray] | None]:
    """With a spectrogram's window and filters. Each extractor is known by a setting that only it has."""
    rate = library.sampling_rate
    steps = SoundSteps(rate, DEFAULT_SECONDS * rate, padding_value=float(library.padding_value or 0))
    if hasattr(library, "n_samples") and hasattr(library, "mel_filters"):
        steps = replace(
            steps, longest=library.n_samples, features="whisper", hop=library.hop_length, mean=-4, std=4
        )
        return steps, {"window": window_function(library.n_fft, "hann"), "filters": library.mel_filters}
    if not hasattr(library, "num_mel_bins"):
        return replace(steps, normalise=bool(getattr(library, "do_normalize", False))), None
    if hasattr(library, "stride"):
        return replace(steps, features="stacked-kaldi"), {
            "window": library.window,
            "filters": library.mel_filters,
        }
    if not hasattr(library, "max_length"):
        return steps, None
    mean, std = (library.mean, 2 * library.std) if library.do_normalize else (0.0, 1.0)
    longest = _KALDI_WINDOW + (library.max_length - 1) * _KALDI_HOP
    filters = mel_filter_bank(
        *(_KALDI_BINS, library.num_mel_bins, _KALDI_LOWEST, rate // 2, rate),
        mel_scale="kaldi",
        triangularize_in_mel_space=True,
    )
    tables = {"window": window_function(_KALDI_WINDOW, "hann", periodic=False), "filters": filters}
    return SoundSteps(rate, longest, "kaldi", padding_value=-mean / std, mean=mean, std=std), tables


def _longest(steps: SoundSteps, length: int, usual: int) -> int:
    """The samples that fill `length` rows of the input, where those of `steps` fill the `usual` number."""
    if steps.features == "stacked-kaldi":
        return _KALDI_WINDOW + (2 * length - 1) * _KALDI_HOP
    return max(1, steps.longest * length // usual)


def ctc_of(repository: Repository, module: Any) -> tuple[list[str], Head]:
    """What each token adds to a transcript, and how the frames lie in the input."""
    tokenizer = repository.load(transformers.AutoTokenizer)
    space, is_lower = (
        getattr(tokenizer, "word_delimiter_token", None),
        getattr(tokenizer, "do_lower_case", False),
    )
    own = map(str, tokenizer.convert_ids_to_tokens(list(range(module.config.vocab_size))))
    tokens = (" " if token == space else token.replace("▁", " ") for token in own)
    labels, head = (
        [token.lower() if is_lower else token for token in tokens],
        Head(blank=tokenizer.pad_token_id),
    )
    frames_of: Callable[[Any], Any] | None = getattr(module, "_get_feat_extract_output_lengths", None)
    if frames_of is None:
        return labels, head
    frames = np.asarray(frames_of(torch.arange(1 << 15)))
    before, last = np.flatnonzero(np.diff(frames))[-2:] + 1  # the lengths at which the last two frames appear
    step = int(last - before)
    return labels, replace(head, frame_step=step, frame_span=int(last - (frames[last] - 1) * step))


def _error(ours: Sounds, theirs: Sounds, inputs: list[InputSpec]) -> float:
    pairs = zip(ours.built_in(inputs).values(), theirs.built_in(inputs).values(), strict=True)
    return max(
        float(np.linalg.norm(got[name] - want[name]) / (np.linalg.norm(want[name]) or 1))
        for got, want in pairs
        for name in want
    )


def _described(steps: SoundSteps) -> str:
    waveform = "the waveform" + ", normalised" * steps.normalise
    features = waveform if steps.features == "waveform" else "a log-mel spectrogram"
    return f"mono at {steps.rate:,} Hz; {features}; cut or padded to {steps.longest / steps.rate:.4g} s"
