"""What a manifest records of a model that generates. See docs/generation.md."""

from dataclasses import dataclass, field

TASK = "generation"
ENCODER, PREFILL, STEP = "encoder", "prefill", "step"


@dataclass(frozen=True)
class Generation:
    """The model's generation config, as far as greedy decoding follows it. The names are transformers'."""

    cache_length: int
    # What an encoder-decoder begins with. Where a position lists several tokens, the likeliest is taken.
    start: list[list[int]] = field(default_factory=list)
    eos_token_id: list[int] = field(default_factory=list)
    max_new_tokens: int | None = None
    max_length: int | None = None
    min_new_tokens: int = 0
    min_length: int = 0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    bad_words_ids: list[list[int]] = field(default_factory=list)
    suppress_tokens: list[int] = field(default_factory=list)
    begin_suppress_tokens: list[int] = field(default_factory=list)
    forced_bos_token_id: list[int] = field(default_factory=list)
    forced_eos_token_id: list[int] = field(default_factory=list)
