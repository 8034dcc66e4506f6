"""The shipped model's recipe: its generated pictures, its model labels, and all of it on a small network."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from PIL import Image

from mdem.metadata import Metadata
from mdem_train.checkpoint import load_checkpoint, save_checkpoint
from mdem_train.data import SHIPPED_TYPES, Box, LabelledFrame
from mdem_train.network import MDEM
from mdem_train.predictor import Predictor
from mdem_train.recipes import pavement, shipped
from mdem_train.recipes.ablation import split_by_photo
from mdem_train.recipes.generated.asphalt import close_up
from mdem_train.recipes.masked_samples import MaskedSamples
from tests.training.tiny import CELLS, photo, write_coco

METADATA = Metadata(name="t", task="boxes", types=SHIPPED_TYPES, size=64, threshold=0.5, type_thresholds={})


def test_a_generated_cracks_box_holds_the_darkest_streak():
    hits = 0
    for seed in range(12):
        picture, boxes = close_up(np.random.default_rng(seed), cracked=True)
        coarse = np.asarray(picture.convert("L").resize((12, 12), Image.Resampling.BOX))
        y, x = (np.array(np.unravel_index(coarse.argmin(), coarse.shape)) + 0.5) / 12
        hits += any(box.x0 <= x <= box.x1 and box.y0 <= y <= box.y1 for box in boxes)
    assert hits >= 9


def test_the_probe_carries_the_published_masks_over_to_other_frames(tmp_path):
    frames = [LabelledFrame(tmp_path / f"{name}.jpg", name, name, False, frozenset(), frozenset(), ()) for name in "ab"]
    (tmp_path / "a").mkdir()
    Image.fromarray(np.uint8([[0], [1]])).save(tmp_path / "a/a.png")  # The lower half is road.
    features = np.zeros((2, pavement.ROWS, pavement.ROWS, 2), np.float16)
    features[0, 9:], features[1, :, 9:] = 30, 30  # In the other frame, the right half looks like that.
    published, labelled = pavement.label_pavement(frames, features, tmp_path, rows=2)
    assert published.tolist() == [[0, 0], [1, 1]]
    assert labelled.round().tolist() == [[0, 1], [0, 1]]


def test_gaps_in_the_labels_are_unknown_on_the_road_and_sound_beside_it(tmp_path):
    pothole, box = frozenset(["pothole"]), Box("pothole", 0, 0.5, 0.5, 1)
    frame = LabelledFrame(tmp_path / "a.jpg", "handheld", "a", True, pothole, pothole, (box,), complete=False)
    samples = MaskedSamples(
        [frame],
        METADATA,
        pavement={frame.path: np.repeat([[0.0] * 8, [1.0] * 8], 4, axis=0)},
        shares={},
        surfaces=tmp_path,
    )
    corners = np.nan_to_num(samples.label_maps(frame)[:, ::7, ::7], nan=-1).tolist()
    assert corners[0] == [[0, 0], [1, -1]]
    assert corners[samples.outputs.index("pothole")] == [[0, 0], [1, 0]]
    assert corners[samples.outputs.index("repair")] == [[0, 0], [-1, -1]]


def test_the_ablation_keeps_a_photos_squares_on_one_side(tmp_path):
    for name, number in product(("normal", "damaged"), range(8)):
        (tmp_path / "squares" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "squares" / name / f"2016_{number}_{len(name)}_361.jpg").touch()
    split_by_photo(tmp_path / "squares", tmp_path)
    train, val = (sorted(path.name[5] for path in tmp_path.glob(f"{split}/*/*")) for split in ("train", "val"))
    assert ("".join(train), "".join(val)) == ("112233556677", "0044")


@pytest.fixture
def data(tmp_path):
    """Laid out as the recipe expects, with one camera."""
    camera = write_coco(tmp_path / "data/roads/czech", types=("pothole",))
    for path in camera.glob("*.json"):
        coco = json.loads(path.read_text())
        coco["categories"] += [{"id": 2 + i, "name": name} for i, name in enumerate(SHIPPED_TYPES) if name != "pothole"]
        path.write_text(json.dumps(coco))
    (tmp_path / "data/unlabelled").mkdir()
    photo(900)[0].save(tmp_path / "data/unlabelled/900.jpg")
    return tmp_path / "data"


def test_each_step_leads_to_the_next_and_is_not_done_twice(data, tmp_path, monkeypatch):
    def write_features(frames, path):
        np.save(path, np.random.default_rng(0).normal(size=(len(frames), pavement.ROWS, pavement.ROWS, 2)))

    exported = []
    monkeypatch.setattr(shipped, "write_features", write_features)
    monkeypatch.setattr(shipped, "export", lambda predictor, _: exported.append(predictor.output_names))
    monkeypatch.setattr(shipped, "GENERATED", 4)
    monkeypatch.setattr(shipped, "TEACHER", replace(CELLS, pavement=True, defects=True))
    for name in ("TEACHER_RECIPE", "STUDENT_RECIPE"):
        monkeypatch.setattr(shipped, name, replace(getattr(shipped, name), epochs=1, batch=16))
    monkeypatch.setitem(shipped.PRESETS, "lite", CELLS)
    save_checkpoint(Predictor(MDEM(CELLS, 6), METADATA), init := tmp_path / "init.safetensors")

    shipped.main(data, init, out := tmp_path / "run")
    assert {"pavement", "boxes"} < set(exported[0])
    provenance = load_checkpoint(out / "model.safetensors").metadata.provenance
    assert provenance["recipe"]["lr"] == shipped.STUDENT_RECIPE.lr
    assert provenance["training_frames"] == {
        "czech": 48,
        "generated_asphalt": 4,
        "generated_no_road": 4,
        "unlabelled": 1,
    }

    steps = [*out.glob("*/*"), *out.glob("*.npy")]
    written = [path.stat().st_mtime_ns for path in steps]
    shipped.main(data, init, out)
    assert written == [path.stat().st_mtime_ns for path in steps]
