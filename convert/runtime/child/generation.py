"""Greedy generation on a bundle's graphs. docs/generation.md describes their inputs and outputs."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

FORCED, MOST = "forced_tokens", "max_new_tokens"  # a feed has one of them beside its prompt
# Takes a feed and gives the outputs. All but the logits may stay on the device.
Advance = Callable[[Any], Any]


class Decoder:
    """One sequence on its way through the graphs."""

    def __init__(self, graphs: dict[str, Advance], inputs: dict[str, Any], prompt: Any) -> None:
        """`inputs` has the shape and the type of each input of each graph."""
        self._graphs, self._inputs, self.length = graphs, inputs, 0
        self._state = {
            name: np.zeros(*port) for name, port in inputs["step"].items() if name.startswith("past.")
        }
        if "encoder" in graphs:
            feed = {name: prompt[name] for name in inputs["encoder"]}
            self._state.update({name: each for name, each in feed.items() if name == "attention_mask"})
            self._state.update(graphs["encoder"](feed))

    def prefill(self, tokens: list[int], cache_length: int) -> np.ndarray:
        """In chunks. What their padding writes is overwritten before any token attends to it."""
        chunk = self._inputs["prefill"]["input_ids"][0][1]
        for start in range(0, len(tokens), chunk):
            self.length = min(start, cache_length - chunk)
            own = tokens[self.length : self.length + chunk]
            logits = self._advance(
                "prefill", own + own[-1:] * (chunk - len(own)), last=np.array([len(own) - 1])
            )
        self.length = len(tokens)
        return logits

    def step(self, token: int) -> np.ndarray:
        logits = self._advance("step", [token])
        self.length += 1
        return logits

    def _advance(self, graph: str, tokens: list[int], **more: np.ndarray) -> np.ndarray:
        feed = {"input_ids": np.array([tokens], np.int64), "position": np.array([self.length], np.int64)}
        outputs = self._graphs[graph]({**self._state, **feed, **more})
        logits = outputs.pop("logits")
        self._state.update({name.replace("present.", "past.", 1): each for name, each in outputs.items()})
        return np.asarray(logits[0], np.float32)


def generate(graphs: dict[str, Advance], inputs: dict[str, Any], rules: dict[str, Any], feed: Any) -> Any:
    """Gives the new `tokens`. With forced tokens, it follows those, and gives the `logits` of each step."""
    decoder = Decoder(graphs, inputs, feed)
    tokens: list[int] = feed["input_ids"][0].tolist() if "prefill" in graphs else []
    seen = [decoder.prefill(tokens, rules["cache_length"])] if tokens else []
    if FORCED in feed:
        return {"logits": np.stack([*seen, *map(decoder.step, feed[FORCED].tolist())])}
    for choices in rules["start"]:
        tokens.append(choices[int(seen[-1][choices].argmax()) if choices[1:] else 0])
        seen = [decoder.step(tokens[-1])]
    logits, begun = seen[-1], len(tokens)
    end = last_position(rules, begun, int(feed[MOST]))
    while np.isfinite(logits).all():
        tokens.append(int(allowed_scores(logits, tokens, begun, end, rules).argmax()))
        if tokens[-1] in rules["eos_token_id"] or len(tokens) >= min(end, rules["cache_length"] + 1):
            break
        logits = decoder.step(tokens[-1])
    has_ended = tokens[-1] in rules["eos_token_id"]
    return {
        "tokens": np.array([tokens[begun:]], np.int64),
        "logits": logits[None],
        "has_ended": np.array([has_ended]),
        "is_full": np.array([rules["cache_length"] < len(tokens) < end and not has_ended]),
    }


def last_position(rules: dict[str, Any], begun: int, most: int) -> float:
    """The length at which a sequence ends. `most` is the caller's limit on new tokens, or 0."""
    if most or rules["max_new_tokens"]:
        return begun + (most or rules["max_new_tokens"])
    return rules["max_length"] or np.inf


def allowed_scores(logits: np.ndarray, tokens: list[int], begun: int, end: float, rules: Any) -> np.ndarray:
    """As transformers' logits processors leave them, in their order. `tokens` includes the prompt."""
    scores, count = logits.copy(), len(tokens)
    seen, penalty, size = np.unique(tokens), rules["repetition_penalty"], rules["no_repeat_ngram_size"]
    scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    said = [tokens[at : at + size] for at in range(count - size + 1)] if size else []
    for words in (*said, *rules["bad_words_ids"]):
        if len(words) <= count + 1 and tokens[count - len(words) + 1 :] == words[:-1]:
            scores[words[-1]] = -np.inf
    if count < (begun + rules["min_new_tokens"] if rules["min_new_tokens"] else rules["min_length"]):
        scores[rules["eos_token_id"]] = -np.inf
    for forced, is_due in (
        (rules["forced_bos_token_id"], count == 1),
        (rules["forced_eos_token_id"], count == end - 1),
    ):
        if forced and is_due:
            scores[:], scores[forced] = -np.inf, 0
    is_first = count == begun + (begun <= 1 and bool(rules["forced_bos_token_id"]))
    scores[rules["suppress_tokens"] + rules["begin_suppress_tokens"] * is_first] = -np.inf
    return scores
