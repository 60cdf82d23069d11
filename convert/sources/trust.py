"""Files that would run code when they are loaded."""

from convert.errors import BadInputError


def untrusted(what: object, why: str, otherwise: str) -> BadInputError:
    return BadInputError(
        f"{what} would run code when it is loaded: {why}.",
        f"If you trust where it came from, add --trust-code. Otherwise {otherwise}.",
    )
