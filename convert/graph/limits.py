"""The largest graph that is read. Weights do not count."""

MAX_NODES = 250_000
MAX_NESTING = 24
MAX_STRUCTURE_BYTES = 256 << 20


class LimitError(Exception):
    """A graph is past a limit. The message completes a sentence that starts with the file's name."""

    @classmethod
    def nodes(cls) -> "LimitError":
        return cls(f"has more than {MAX_NODES:,} nodes, counting subgraphs and functions")

    @classmethod
    def nesting(cls) -> "LimitError":
        return cls(f"nests subgraphs or functions more than {MAX_NESTING} deep")

    @classmethod
    def structure(cls) -> "LimitError":
        return cls(f"holds more than {MAX_STRUCTURE_BYTES >> 20} MB apart from its weights")
