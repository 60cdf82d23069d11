"""What to do when a test lacks something that must be downloaded or installed."""

import os

import pytest


def missing(reason):
    """Skips the test, or fails it under CONVERT_TEST_STRICT, which CI sets."""
    if os.environ.get("CONVERT_TEST_STRICT"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
