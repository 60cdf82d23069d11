"""Real architectures of transformers with a few random weights, saved as their library saves them."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from convert.data.images import PHOTOGRAPHS

SPEECH = Path(__file__).parents[1] / "data/garden.flac"
WORDS = """[PAD] [UNK] [CLS] [SEP] [MASK] the of which film is slow to night water and from rain river was
    when does train leave at a it wet fell bridge ##s ##ing , . ? query :""".split()  # noqa: SIM905
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
WAVEFORM = {
    "conv_dim": (8, 8, 8),
    "conv_kernel": (10, 8, 8),
    "conv_stride": (5, 8, 8),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}


def saved(folder, architecture, *processors, **config):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    for each in (kind(kind.config_class(**config)), *processors):
        each.save_pretrained(folder)
    return f"hf:{Path(folder).absolute()}"


def bert(folder, architecture, **config):
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})
    sizes = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 32, "initializer_range": 0.5}
    return saved(folder, architecture, tokenizer, **sizes | config)


def letters(folder):
    Path(folder).mkdir(exist_ok=True)
    vocabulary = Path(folder, "vocab.json")
    vocabulary.write_text(
        json.dumps({token: at for at, token in enumerate(["<pad>", "<unk>", "|", *"ABCDE"])})
    )
    return transformers.Wav2Vec2CTCTokenizer(str(vocabulary), bos_token=None, eos_token=None)


def new_picture(size):
    """No built-in sample: a photograph turned over, with a grain that shows a shift by one pixel."""
    with Image.open(PHOTOGRAPHS[1]) as photograph:
        pixels = np.asarray(photograph.resize(size))[:, ::-1] * 0.8
    return Image.fromarray((pixels + np.random.default_rng(7).integers(0, 30, pixels.shape)).astype(np.uint8))
