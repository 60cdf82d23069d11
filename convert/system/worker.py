"""Calls a function in a process of its own: PYTHON -P -m convert.system.worker FOLDER"""

import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from convert.errors import ConversionError, ConvertError, brief
from convert.system.processes import run_worker, scratch_folder

T = TypeVar("T")
_CALL, _RESULT = "call.pickle", "result.pickle"


def call_in_worker(call: Callable[[], T], what: str, seconds: float | None = None) -> T:
    """`what` names the work in an error."""
    with scratch_folder() as folder:
        (folder / _CALL).write_bytes(pickle.dumps((call, what)))
        try:
            run_worker([sys.executable, "-P", "-m", __name__, folder], seconds=seconds)
        except ConversionError as error:
            fix = "If it was killed, the machine lacks memory. --verbose shows its output."
            raise ConversionError(f"{what} stopped: {error.cause.rstrip('.')}.", fix) from error
        result = pickle.loads((folder / _RESULT).read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _main(folder: Path) -> None:
    call, what = pickle.loads((folder / _CALL).read_bytes())
    result: Any
    try:
        result = call()
    except (ConvertError, MemoryError, OSError) as error:
        traceback.print_exc()
        result = error
    except Exception as error:  # the caller could not unpickle a framework's own errors
        traceback.print_exc()
        result = ConversionError(
            f"{what} failed: {type(error).__name__}: {brief(error)}", "--verbose shows the traceback."
        )
    (folder / _RESULT).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
