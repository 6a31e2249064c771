import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """Hides what earlier imports and tests left behind from the collector.

    Each recording searches all of the collector's objects for handles, which would take longer than
    most tests do. The module's own fixtures and tests make their handles later, so those are found.
    """
    gc.freeze()
    yield
    gc.unfreeze()
