"""The shipped model's recipe, from end to end, with small networks."""

from dataclasses import replace

from mdem import Inspector
from mdem_train.recipes import distil
from tests.training.tiny import CELLS, write_coco


def test_each_step_leads_to_the_next_and_a_second_call_trains_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(distil, "PUPIL", CELLS)
    monkeypatch.setattr(distil, "TEACHER", replace(CELLS, head_width=32))
    monkeypatch.setitem(distil.PRESETS, "lite", replace(CELLS, size=96))
    for step in ("STARTING", "TEACHING", "DISTILLING", "FINISHING"):
        monkeypatch.setattr(distil, step, replace(getattr(distil, step), epochs=1, validations=1))
    data, out = write_coco(tmp_path / "data"), tmp_path / "run"

    distil.main([data], out)
    with Inspector(out / "model.onnx", "cpu") as inspector:
        assert inspector.metadata.size == 96
        assert inspector.metadata.provenance["recipe"]["lr"] == distil.FINISHING.lr

    written = {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.suffix in (".safetensors", ".npy")}
    assert len(written) == 9
    monkeypatch.setattr(distil, "export", lambda *_: None)
    distil.main([data], out)
    assert written == {path: path.stat().st_mtime_ns for path in written}
