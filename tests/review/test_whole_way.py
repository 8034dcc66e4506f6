"""Survey, correct in the browser, train on the corrections, and serve a model that has learned them."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, offline_page
from tests.service.harness import encoded, mdem_serve
from tests.survey import drive

pytest.importorskip("torch")
from tests.training.tiny import photo

FRAMES = 40


def mdem(*arguments):
    result = subprocess.run([sys.executable, "-m", "mdem", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_from_a_wrong_survey_to_a_better_model(tmp_path, toy_model, review):
    # These potholes are black, and the toy model knows only red ones.
    for number in range(FRAMES):
        image, _ = photo(number, "pothole" if number % 2 else None)
        drive.write_photo(tmp_path / f"photos/{number}.png", image, position=drive.moved(drive.HOME, 10 * number, 0))
    out = tmp_path / "survey"
    assert "0 of those assessed are damaged" in mdem("survey", tmp_path / "photos", "--out", out, "--model", toy_model)

    process, url = review(out)
    with chromium() as browser, offline_page(browser, url) as (page, _):
        page.goto(url)
        for done in range(FRAMES):
            expect(page.locator("#tally")).to_contain_text(f"{done} of {FRAMES}")
            expect(page.locator("#confirm")).to_be_enabled()
            name = page.locator("#name").text_content()
            page.keyboard.press("1" if int(name.removesuffix(".png")) % 2 else "Enter")
        expect(page.locator("#tally")).to_have_text(f"{FRAMES} of {FRAMES} reviewed, {FRAMES // 2} corrected")
    process.terminate()
    assert process.wait() == 0
    assert sum(row["damaged"] == "True" for row in drive.rows(out / "frames.csv")) == FRAMES // 2

    # A third of the model's size is quick, but is so new to it that the cautious default rate would not do.
    printed = mdem("train", out, "--out", tmp_path / "run", "--size", "160", "--epochs", "15", "--lr", "2e-3")
    assert f"mdem serve --model {tmp_path / 'run/model.onnx'}" in printed

    with mdem_serve(tmp_path / "run/model.onnx", tmp_path / "serve.log") as server:
        right = [
            server.client.post("/classify", content=encoded(photo(seed, damage)[0], "png")).json()["label"] == label
            for seed in range(500, 510)
            for damage, label in (("pothole", "pothole"), (None, "normal"))
        ]
    assert sum(right) >= 16
