"""One vector for each input."""

from convert.results.run import Answer
from convert.system.arrays import Arrays
from convert.tasks.task import Decoding, Task


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    vectors = {name: each[0] for name, each in outputs.items() if each.shape[:1] == (1,) and each.ndim == 2}
    # Beside other vectors, only the name tells which is meant: a BERT's pooler gives no embedding.
    named = [name for name in vectors if "embed" in name.lower()] or list(vectors) * (len(outputs) == 1)
    return Answer(embedding=vectors[named[0]].astype(float).tolist()) if named else None


TASK = Task(decode=decode, needs="an embedding needs one vector, as the only output or under such a name")
