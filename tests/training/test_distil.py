"""The shipped model's recipe, from end to end, with small networks."""

from dataclasses import replace

import pytest
import torch
import typer

from mdem import Inspector
from mdem_train.checkpoint import load_checkpoint
from mdem_train.recipes import distil
from tests.training.tiny import CELLS, write_coco


def test_each_step_leads_to_the_next_and_is_not_trained_twice(monkeypatch, tmp_path):
    monkeypatch.setattr(distil, "PUPIL", CELLS)
    monkeypatch.setattr(distil, "TEACHER", replace(CELLS, head_width=32))
    monkeypatch.setitem(distil.PRESETS, "lite", replace(CELLS, size=96))
    monkeypatch.setattr(distil, "SHIPPED", replace(CELLS, size=128))
    for step in ("STARTING", "TEACHING", "DISTILLING", "FINISHING", "HEALING"):
        monkeypatch.setattr(distil, step, replace(getattr(distil, step), epochs=1, validations=1))
    data, out = write_coco(tmp_path / "data"), tmp_path / "run"

    distil.main([data], out)
    with Inspector(out / "model.onnx", "cpu") as inspector:
        assert inspector.metadata.size == 128
        assert inspector.metadata.provenance["recipe"]["lr"] == distil.HEALING.lr

    blended, finished, taught = (
        load_checkpoint(out / step / "model.safetensors").network.head.fc.weight
        for step in ("blended", "finished", "taught")
    )
    torch.testing.assert_close(blended, finished.lerp(taught, distil.TAUGHT_SHARE))

    with pytest.raises(typer.BadParameter, match="already holds a model"):
        distil.main([data], out)
    for model in out.glob("model.*"):  # As after a kill in the last step.
        model.unlink()
    written = {path: path.stat().st_mtime_ns for path in out.glob("*/*")}
    monkeypatch.setattr(distil, "export", lambda *_: None)
    distil.main([data], out)
    assert written == {path: path.stat().st_mtime_ns for path in out.glob("*/*")}
