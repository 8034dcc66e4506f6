import pytest
from playwright.sync_api import expect

from mdem.review.labels import is_reviewed, reviewed_frames
from tests.browser import chromium, offline_page
from tests.service.harness import eventually
from tests.survey.drive import rows


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def press(page, name, *keys):
    """Press keys once the frame of that name is on the screen."""
    expect(page.locator("#frame")).to_have_attribute("data-ready", name)
    for key in keys:
        page.keyboard.press(key)


def verdicts(out):
    return [(row["types"], row["review"]) for row in rows(out / "frames.csv")]


def test_a_review_by_keyboard(browser, review, out):
    process, url = review(out)
    with offline_page(browser, url) as (page, requests):
        page.goto(url)
        expect(page.locator("#verdict")).to_have_text("pothole")
        press(page, "2.png", "Enter")
        press(page, "4.png", "2")
        expect(page.locator("#tally")).to_have_text("2 of 5 reviewed, 1 corrected")
        page.keyboard.press("u")
        press(page, "4.png", "Shift+Digit1", "Shift+Digit2")
        expect(page.locator("#confirm")).to_contain_text("Save: pothole, crack")
        page.keyboard.press("Enter")
        press(page, "0.png", "ArrowRight")
        press(page, "3.png", "d")
        press(page, "1.png", "0")
        press(page, "0.png", " ")
        expect(page.locator("#message")).to_contain_text("Every frame is reviewed")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#decision")).to_have_text("You corrected it to: sound road")
        assert requests == []
    expected = [
        ("", "confirmed"),
        ("", "corrected"),
        ("pothole", "confirmed"),
        ("other", "corrected"),
        ("pothole|crack", "corrected"),
    ]
    eventually(lambda: verdicts(out) == expected)
    process.terminate()
    assert process.wait() == 0 and "mdem train" in process.stdout.read()


def test_a_decision_survives_a_kill_and_a_failed_one_says_so(browser, review, out):
    process, url = review(out)
    with offline_page(browser, "http://127.0.0.1:") as (page, _):
        page.goto(url)
        press(page, "2.png", "0")
        press(page, "4.png")
        process.kill()
        process.wait()
        page.keyboard.press("1")
        expect(page.locator("#trouble")).to_contain_text("Not saved")
        expect(page.locator("#name")).to_have_text("4.png")

        page.goto(review(out)[1])
        expect(page.locator("#tally")).to_have_text("1 of 5 reviewed, 1 corrected")
        press(page, "4.png")
        with page.expect_popup() as popup:
            page.click("text=Open the report")
        expect(popup.value.locator("#worst")).to_contain_text("1 corrected")


def test_a_plain_folder_by_mouse_on_a_phone(browser, review, photos, toy_model):
    name = '<img src=x onerror="throw 1">.png'
    (photos / "2.png").rename(photos / name)
    assert not is_reviewed(photos)
    _, url = review(photos, "--model", toy_model, "--device", "cpu", "--region", "0,0.5,1,1")
    with offline_page(browser, url, viewport={"width": 360, "height": 700}) as (page, _):
        page.goto(url)
        press(page, name)
        expect(page.locator("#name")).to_have_text(name)
        expect(page.locator(".region")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.click("button:has-text('crack')")
        press(page, "4.png", "Enter")  # It confirms, and does not press the last button again.
        expect(page.locator("#tally")).to_have_text("2 of 5 reviewed, 1 corrected")
    assert is_reviewed(photos)
    assert [(frame.path.name, frame.types, frame.region) for frame in reviewed_frames(photos)] == [
        ("4.png", (), (0, 0.5, 1, 1)),
        (name, ("crack",), (0, 0.5, 1, 1)),
    ]
