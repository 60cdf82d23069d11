"""A sentence-transformers model: a transformer, with its pooling, dense and normalising modules behind it."""

import json
from typing import Any

import torch

from convert.errors import BadInputError, brief, require
from convert.sources.pytorch.hf.loading import Repository

EMBEDDING = "embedding"


class SentenceModel(torch.nn.Module):
    """Gives the transformer's own outputs, and the embedding."""

    def __init__(self, model: Any, library: Any) -> None:
        super().__init__()
        self.model, self.config = model, model.config
        self.later = torch.nn.ModuleList(list(library)[1:]).float()
        self.tokenizer = library.tokenizer
        self.tokenizer.model_max_length = library.max_seq_length or self.tokenizer.model_max_length
        self.prompt = library.prompts.get(library.default_prompt_name) or ""
        self.prompt_length = library.preprocess(["a"], prompt=self.prompt or None).get("prompt_length")
        self.width = library.truncate_dim

    def forward(self, **inputs: torch.Tensor) -> dict[str, Any]:
        outputs = self.model(**inputs)
        features = {**inputs, "token_embeddings": outputs[0]}
        features |= {"prompt_length": self.prompt_length} if self.prompt_length else {}
        for module in self.later:
            features = module(features)
        return {**outputs, EMBEDDING: features["sentence_embedding"][:, : self.width]}


def with_sentence_modules(repository: Repository, model: Any) -> Any:
    """Any other model comes back as it is."""
    if not (listing := repository.file("modules.json")):
        return model
    try:
        kinds = [module["type"] for module in json.loads(listing.read_bytes())]
    except (ValueError, TypeError, KeyError) as error:
        cause = f"The modules.json of {repository.recipe.source} is damaged: {brief(error, 120)}."
        raise BadInputError(cause, "Save the model again.") from error
    if not any(str(kind).endswith(".Pooling") for kind in kinds):
        return model
    loader = require("sentence_transformers", "hub").SentenceTransformer
    return SentenceModel(model, repository.load(loader, device="cpu"))
