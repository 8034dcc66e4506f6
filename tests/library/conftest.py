import pytest
from hypothesis import settings

from mdem import Inspector

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


@pytest.fixture(scope="session")
def inspector(toy_model):
    with Inspector(toy_model, "cpu") as inspector:
        yield inspector
