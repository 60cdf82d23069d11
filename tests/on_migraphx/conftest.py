import pytest

from tests.amd.oracle import Oracle
from tests.models import run_plainly


@pytest.fixture(scope="module")
def fault_of():
    oracle = Oracle()
    yield lambda model, source, feed: oracle.fault(model, [feed], [run_plainly(source, feed)])
    oracle.close()
