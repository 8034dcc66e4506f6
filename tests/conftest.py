from pathlib import Path

import pytest

from tests.toy_model import write_model

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "toy.onnx")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos beside the checkout. Tests that ask for it are skipped where it is missing."""
    if not (SHARED / "data").is_dir():
        pytest.skip("no real data in ../shared/data")
    return SHARED / "data"
