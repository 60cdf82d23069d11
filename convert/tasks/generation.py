"""The tokens that a decoder has generated, one after another."""

from convert.results.parity import TOP_1
from convert.results.run import Answer
from convert.system.arrays import Arrays
from convert.tasks.task import Classes, Decoding, Task

_FULL = "It stopped because the cache is full. For more, export the model with a larger --max-length."
_STOPPED = "It stopped at {:,} new tokens, before the model's own end. --max-new-tokens allows more."


def classes(name: str, outputs: Arrays) -> Classes | None:
    return Classes(outputs[name].ndim - 1, TOP_1) if name == "logits" else None


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    if "is_full" not in outputs or not decoding.text_of:
        return None
    tokens = outputs["tokens"][0].tolist()
    notes = (
        [_FULL]
        if outputs["is_full"][0]
        else []
        if outputs["has_ended"][0]
        else [_STOPPED.format(len(tokens))]
    )
    return Answer(text=decoding.text_of(tokens), tokens=tokens, notes=notes)


TASK = Task(classes, decode, needs="generation needs a bundle that was exported with --task generation")
