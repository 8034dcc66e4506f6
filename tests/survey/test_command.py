import subprocess
import sys
from datetime import timedelta

import pytest

from tests.service.harness import serving
from tests.survey import drive


def survey(*arguments):
    return subprocess.run([sys.executable, "-m", "mdem", "survey", *arguments], capture_output=True, text=True)


def test_options_reach_a_survey_on_a_server(tmp_path, toy_model):
    def clock(time):
        return time.replace(tzinfo=None) + timedelta(hours=-5, seconds=12)

    photos = drive.write_photos(tmp_path / "in", range(8, 15), clock)
    track = drive.write_track(photos / "track.gpx")
    options = ["--gpx", track, "--timezone", "-05:00", "--clock-offset", "-12", "--segment-length", "20", "--no-photos"]
    with serving(toy_model) as client:
        result = survey(photos, "--out", tmp_path / "out", "--server", str(client.base_url), *options)
    assert result.returncode == 0, result.stderr
    assert "7 frames: 7 assessed" in result.stdout and "neither photos nor videos: 1 .gpx" in result.stderr
    assert drive.metres_between(drive.place_of(drive.rows(tmp_path / "out/frames.csv")[0]), drive.position_at(8)) < 0.1
    assert len(drive.rows(tmp_path / "out/segments.csv")) == 3
    assert "data:image" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(("options", "cause"), [([], "Found no photo"), (["--every-metres", "0"], "--every-metres")])
def test_a_mistake_is_one_line_and_leaves_nothing(tmp_path, toy_model, options, cause):
    result = survey(tmp_path, "--out", tmp_path / "out", "--model", toy_model, "--device", "cpu", *options)
    assert result.returncode == 1 and cause in result.stderr and len(result.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []
