import io
import sys

import pytest

from mdem.errors import DataError
from mdem_train.data import load_corpus
from tests.data.samples import camera, class_folders, photo

CQU_BPDD = ["cementation_fissures", "crack", "longitudinal_crack", "loose", "massive_crack", "mending", "normal"]


def undamaged_folders(corpus):
    return {frame.path.parent.name for frame in corpus.train + corpus.val if not frame.damaged}


@pytest.mark.parametrize(
    ("sound", "others"),
    [
        ("normal", [*CQU_BPDD[:-1], "transverse_crack"]),
        ("Normal", ["Crack"]),
        ("normal", ["abnormal"]),
        ("Negative", ["Positive"]),
        ("good", ["not good"]),
        ("ohne Riss", ["Längsriss", "Querriss"]),
        ("Non-cracked", ["Cracked"]),
        ("no_crack", ["wide crack", "fine crack"]),
        ("0 - Good Road", ["1 - Pothole"]),
        ("Sin Daño", ["Bache", "Grieta"]),
        ("UNBESCHÄDIGT", ["beschädigt"]),
        ("正常", ["裂缝", "坑槽"]),
        ("Без повреждений", ["Яма"]),
    ],
)
def test_the_undamaged_class_is_recognised_and_the_others_keep_their_names(tmp_path, sound, others):
    corpus = load_corpus([class_folders(tmp_path, sound, *others)])
    assert (corpus.task, set(corpus.types), undamaged_folders(corpus)) == ("classes", set(others), {sound})
    assert all(f.types == {f.path.parent.name} and f.boxes is None for f in corpus.train if f.damaged)


@pytest.mark.parametrize(
    "names",
    [
        ("0", "1"),
        ("no_crack", "crack", "pothole"),
        ("good", "normal", "bad"),
        ("excellent", "good", "poor"),
        ("sealed crack", "unsealed crack"),
        ("paved", "unpaved"),
    ],
)
def test_a_doubtful_class_is_not_guessed(tmp_path, names):
    with pytest.raises(DataError, match="--undamaged NAME") as error:
        load_corpus([class_folders(tmp_path, *names)])
    assert all(name in str(error.value) for name in names)


@pytest.mark.parametrize(("option", "sound"), [("GLATT", {"glatt"}), ("glatt,neu", {"glatt", "neu"}), ("none", set())])
def test_the_option_names_the_undamaged_classes(tmp_path, option, sound):
    corpus = load_corpus([class_folders(tmp_path, "glatt", "neu", "Riss")], undamaged=option)
    assert (undamaged_folders(corpus), set(corpus.types)) == (sound, {"glatt", "neu", "Riss"} - sound)


@pytest.mark.parametrize(
    ("names", "option", "message"),
    [
        (("glatt", "Riss"), "glat", "`glat`, but the classes are: Riss, glatt"),
        (("good", "Riss"), "glat", "`glat`, but the classes are: Riss, good"),
        (("normal", "Riss"), "none", "cannot be called that"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(tmp_path, names, option, message):
    with pytest.raises(DataError, match=message):
        load_corpus([class_folders(tmp_path, *names)], undamaged=option)


def test_a_terminal_is_asked_once(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Terminal("what?\nglatt\n"))
    monkeypatch.setattr(sys, "stdout", Terminal())
    train, val = (class_folders(tmp_path / name, "glatt", "Riss") for name in ("monday", "tuesday"))
    assert undamaged_folders(load_corpus([train], val=[val])) == {"glatt"}


@pytest.mark.parametrize(
    "layout", ["{split}/{name}", "{name}/{split}", "wrapped/{split}/{name}/day 1", "{split}_set/{name}/images"]
)
def test_layouts(tmp_path, layout):
    for split in "Train", "test":
        class_folders(tmp_path, *(layout.format(split=split, name=name) for name in ("normal", "crack")), each=2)
    photo(tmp_path / "__MACOSX/crack/0.jpg")
    photo(tmp_path / ".thumbnails/0.jpg")
    (tmp_path / "settings.json").write_text('{"theme": "dark"}')
    corpus = load_corpus([tmp_path])
    assert (corpus.types, len(corpus.train), len(corpus.val), corpus.left_out) == (("crack",), 4, 4, [])
    assert all("Train" in str(frame.path.relative_to(tmp_path)) for frame in corpus.train)


def test_images_outside_the_classes_are_not_undamaged(tmp_path):
    class_folders(tmp_path / "set", "train/normal", "train/crack", "test", each=3)
    class_folders(tmp_path / "other", "train/normal", "train/crack", each=3)
    corpus = load_corpus([tmp_path])
    assert (corpus.types, len(corpus.train + corpus.val)) == (("crack",), 12)
    assert [item.reason for item in corpus.left_out] == ["no labels"] * 3


def test_sets_share_classes_across_spellings_and_know_only_their_own(tmp_path):
    first = class_folders(tmp_path / "2025/photos", "normal", "Potholes", "rutting")
    second = class_folders(tmp_path / "2026/photos", "good", "pothole")
    corpus = load_corpus([first, second])
    assert corpus.types == ("pothole", "rutting")
    assert {frame.source: frame.known for frame in corpus.train} == {
        "2025/photos": {"pothole", "rutting"},
        "2026/photos": {"pothole"},
    }


def test_a_folder_of_sets_is_not_read_as_classes(tmp_path):
    corpus = load_corpus([class_folders(tmp_path, "asphalt/normal", "asphalt/crack", "slabs/good", "slabs/spall")])
    assert (corpus.types, {frame.source for frame in corpus.val}) == (("crack", "spall"), {"asphalt", "slabs"})


def test_one_set_may_spell_its_undamaged_class_differently_in_each_split(tmp_path):
    corpus = load_corpus([class_folders(tmp_path, "train/Normal", "train/Crack", "val/normal", "val/crack")])
    assert (corpus.types, undamaged_folders(corpus)) == (("Crack",), {"Normal", "normal"})


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    class_folders(tmp_path, "store/a", "data/normal")
    (tmp_path / "data/crack").symlink_to(tmp_path / "store/a")
    (tmp_path / "data/normal/up").symlink_to(tmp_path / "data")
    corpus = load_corpus([tmp_path / "data"])
    assert (corpus.types, len(corpus.train + corpus.val)) == (("crack",), 8)


def test_class_folders_and_boxes_do_not_mix(tmp_path):
    sets = class_folders(tmp_path / "tiles", "normal", "crack"), camera(tmp_path / "van", ["crack"])
    for paths in sets, [tmp_path]:
        with pytest.raises(DataError, match=r"Class folders \(.*tiles\) cannot be mixed with boxes.*van.*exactly one"):
            load_corpus(paths)


@pytest.mark.parametrize(
    ("folders", "path", "message"),
    [
        (["crack"], "gone", "does not exist"),
        (["crack"], "crack", "no labelled images"),
        (["crack"], "crack/0.jpg", "no labelled images"),
        (["images/train", "images/val"], ".", "no labelled images"),
        (["train/pothole", "val/pothole"], ".", "second class"),
        (["train/normal", "val/normal"], ".", "nothing to learn"),
    ],
)
def test_data_that_cannot_be_trained_on(tmp_path, folders, path, message):
    with pytest.raises(DataError, match=message):
        load_corpus([class_folders(tmp_path, *folders) / path])
