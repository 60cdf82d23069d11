"""A tiny random model of each family that generates, and the library's own greedy tokens."""

import tokenizers
import torch
import transformers

from tests.serving.tiny_models import SIZES, WORDS, saved

_WHISPER_TOKENS = ["<|startoftranscript|>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
_TOKENS = {"vocab_size": len(WORDS) + 5, "pad_token_id": 0, "eos_token_id": 3, "bos_token_id": 2}
_LLAMA = SIZES | {"num_hidden_layers": 2, "num_key_value_heads": 1, "initializer_range": 0.5}
_HALVES = {"d_model": 16, "init_std": 0.5, "decoder_start_token_id": 2} | {
    f"{half}_{key}": size
    for half in ("encoder", "decoder")
    for key, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
}
FAMILIES = {
    "GPT2LMHeadModel": {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.5},
    "LlamaForCausalLM": _LLAMA,
    "MistralForCausalLM": _LLAMA | {"sliding_window": 5},
    "T5ForConditionalGeneration": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    | {"decoder_start_token_id": 0, "initializer_factor": 2.0},
    "BartForConditionalGeneration": _HALVES,
    "WhisperForConditionalGeneration": _HALVES
    | {"max_source_positions": 50, "max_target_positions": 24, "begin_suppress_tokens": [3]},
}


def decoder(folder, family, **generation):
    vocabulary = {word: at for at, word in enumerate([*WORDS, *_WHISPER_TOKENS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    processors = [
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]", eos_token="[SEP]")
    ]
    if family.startswith("Whisper"):
        start, english, german, task, plain = map(vocabulary.get, _WHISPER_TOKENS)
        processors.append(transformers.WhisperFeatureExtractor(chunk_length=1))
        generation |= {
            "decoder_start_token_id": start,
            "is_multilingual": True,
            "no_timestamps_token_id": plain,
        }
        generation |= {
            "lang_to_id": {"<|en|>": english, "<|de|>": german},
            "task_to_id": {"transcribe": task},
        }
        generation |= {"forced_decoder_ids": [[1, None], [2, task]], "max_length": 24}
    source = saved(folder, family, *processors, **_TOKENS | FAMILIES[family])
    own = transformers.GenerationConfig.from_pretrained(folder).to_diff_dict() | {"_from_model_config": False}
    transformers.GenerationConfig(**own | generation).save_pretrained(folder)
    return source


def library_tokens(place, item, most):
    """The new ones. `item` is a text, or a waveform."""
    config = transformers.AutoConfig.from_pretrained(place)
    model = getattr(transformers, config.architectures[0]).from_pretrained(place, dtype=torch.float32)
    if isinstance(item, str):
        given, begun = transformers.AutoTokenizer.from_pretrained(place)(item, return_tensors="pt"), 1
        begun = begun if config.is_encoder_decoder else given.input_ids.shape[1]
        given.pop("token_type_ids", None)
    else:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(place)
        given, begun = extractor(item, sampling_rate=16000, return_tensors="pt"), 4
        given["force_unique_generate_call"] = True
    options = {"do_sample": False, "num_beams": 1, "max_new_tokens": most, "return_dict_in_generate": True}
    return model.generate(**given, **options).sequences[0, begun:].tolist()
