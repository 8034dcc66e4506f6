import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from PIL import ImageDraw

from tests.survey import drive
from tests.survey.conftest import survey, toy_inspector
from tests.toy_model import road

__all__ = ["survey", "toy_inspector"]


@pytest.fixture
def photos(tmp_path):
    """Five frames, 10 m apart. The toy model is least sure of 2.png, a pothole, and then of 4.png, which is sound."""
    for number, redness in enumerate([0, 190, 84, 0, 60]):
        image = road((160, 120), seed=number)
        if redness:
            ImageDraw.Draw(image).rectangle((60, 60, 139, 119), (30 + redness, 30, 30))
        drive.write_photo(tmp_path / f"photos/{number}.png", image, position=drive.moved(drive.HOME, 10 * number, 0))
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path, survey, photos):
    survey(photos)
    return tmp_path / "out"


@pytest.fixture
def review():
    """Starts `mdem review`, and returns its process and address."""

    @contextmanager
    def running(*arguments):
        command = [sys.executable, "-m", "mdem", "review", "--no-browser", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process, re.search(r"http://\S+", process.stdout.readline())[0]
            finally:
                process.kill()

    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running(*arguments))
