"""The benchmarks stop at any refusal, so new weights can break them."""

import pytest

from benchmarks import photos
from mdem import Inspector


@pytest.mark.parametrize("source", ["generated", "real"])
def test_the_shipped_model_finds_a_road_in_every_benchmark_photo(source, request, tmp_path):
    frames = request.getfixturevalue("real_data") / "roads" if source == "real" else tmp_path / "missing"
    with Inspector(device="cpu") as inspector:
        for name in photos.INPUTS:
            assert all(inspector.classify(file).pavement > 0.1 for file in photos.make_files(name, frames)), name
