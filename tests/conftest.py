import os

import pytest
from hypothesis import HealthCheck, settings

from htools.shell.command import warn_once

# A warning is an error in the commands that the tests start, as it is in the tests.
os.environ["PYTHONWARNINGS"] = "error"

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _as_a_new_process():
    warn_once.cache_clear()
