"""One way to time a call, for a provider and for the source framework alike."""

from __future__ import annotations

import time
from typing import Any, Callable

_LEAST_RUNS = 5


def time_calls(call: Callable[[], Any], runs: int, warmup: int, seconds: float) -> dict[str, Any]:
    """The first call stands apart, since it may compile. A slow model gets fewer runs: `seconds` worth."""

    def timed(most: int, least: int, budget: float) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + budget
        while len(times) < most and (len(times) < least or time.perf_counter() < deadline):
            begun = time.perf_counter()
            call()
            times.append(time.perf_counter() - begun)
        return times

    (first,) = timed(1, 1, 0)
    timed(warmup, 0, seconds / 4)
    return {"first_seconds": first, "latencies": timed(runs, _LEAST_RUNS, seconds)}
