import pytest

from mdem import Inspector
from mdem.survey.assess import LocalAssessor
from mdem.survey.options import Options
from mdem.survey.run import run_survey
from tests.survey import drive


@pytest.fixture(scope="session")
def toy_inspector(toy_model):
    with Inspector(toy_model, "cpu") as inspector:
        yield inspector


@pytest.fixture
def survey(tmp_path, toy_inspector):
    """Survey a source into `tmp_path / "out"`, and return the rows of frames.csv."""

    def run(source, out=tmp_path / "out", assessor=None, **options):
        run_survey([source], out, assessor or LocalAssessor(toy_inspector), Options(**options))
        return drive.rows(out / "frames.csv")

    return run


@pytest.fixture(scope="session")
def located_photos(tmp_path_factory):
    """The whole drive, a photo a second, with times and positions. Tests must not change it."""
    return drive.write_photos(tmp_path_factory.mktemp("drive"), range(drive.DURATION + 1), located=True)
