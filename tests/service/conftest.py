from contextlib import ExitStack

import pytest

from tests.service.harness import serving


@pytest.fixture(scope="session")
def client(toy_model):
    """A server with the default settings, which tests share."""
    with serving(toy_model) as client:
        yield client


@pytest.fixture
def serve(toy_model):
    """Starts a server of the test's own, with any settings."""
    with ExitStack() as stack:
        yield lambda model=toy_model, **settings: stack.enter_context(serving(model, **settings))
