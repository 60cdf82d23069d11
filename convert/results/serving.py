"""What a manifest records of the steps before and after the graph. See docs/preprocessing.md."""

from dataclasses import dataclass, field
from typing import Literal

Pairs = Literal["never", "optional", "required"]


@dataclass(frozen=True)
class PreprocessingCheck:
    """The recorded steps for one kind of input, and how they compare with the library's own."""

    kind: Literal["picture", "text", "sound"]
    steps: str  # in words
    basis: Literal["library", "stated", "assumed"]
    library: str | None = None  # what they were compared with
    error: float | None = None  # None without a comparison, and when the two cannot be compared
    limit: float | None = None
    passed: bool = True
    notes: list[str] = field(default_factory=list)
    padding_error: float | None = None  # of the outputs, between a padded input and the same without padding

    @property
    def caveats(self) -> list[str]:
        """The notes that bear on an answer."""
        return self.notes if self.library or self.basis == "assumed" else []


@dataclass(frozen=True)
class TextSteps:
    """The tokenizer's file holds the rest."""

    pairs: Pairs
    prompt: str = ""  # goes in front of every text
    is_cut_by_library: bool = False  # a longer text is, at the same length


@dataclass(frozen=True)
class SoundSteps:
    rate: int
    longest: int  # samples; a longer sound is cut
    features: Literal["waveform", "whisper", "kaldi", "stacked-kaldi"] = "waveform"
    normalise: bool = False  # each sound to a mean of 0 and a variance of 1
    padding_value: float = 0.0
    hop: int = 160  # this and the next two are for spectrograms
    mean: float = 0.0
    std: float = 1.0


@dataclass(frozen=True)
class Head:
    """What the outputs' shapes do not tell. None leaves it to be guessed."""

    scores: Literal["softmax", "sigmoid", "raw"] | None = None
    boxes: Literal["packed", "packed-objectness", "final", "final-relative", "rotated"] | None = None
    blank: int | None = None  # CTC's token between two letters
    # Frame k of a CTC model has seen the input up to position `frame_span` + k * `frame_step`.
    frame_span: int = 1
    frame_step: int = 1
