import os

from hypothesis import HealthCheck, settings

# A warning is an error in the commands that the tests start, as it is in the tests.
os.environ["PYTHONWARNINGS"] = "error"

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
