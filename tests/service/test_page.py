"""The page at / and the one at /docs, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.service.harness import CRACK, POTHOLE, SOUND, encoded, eventually
from tests.toy_model import road

BOTH = encoded(road(pothole=(0.5, 0.5, 1, 1), crack=(0, 0, 0.5, 0.5)))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards checks that it raised no error and asked no other server for anything."""
    faults = []

    def visit(client, path="/", **options):
        page = browser.new_page(**options)
        own = (str(client.base_url), "blob:", "data:")
        page.route(lambda url: not url.startswith(own), lambda route: (faults.append(route.request.url), route.abort()))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
        page.on("filechooser", lambda _: None)  # Listening starts late otherwise, and can miss a key press.
        page.goto(f"{client.base_url}{path}")
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert faults == []


def payload(files):
    return [{"name": name, "mimeType": "image/jpeg", "buffer": data} for name, data in files.items()]


def heat(page):
    """How opaque the heatmap is in the top left and the bottom right of the photo."""
    expect(page.locator("#stage canvas")).to_be_visible()
    return page.locator("#stage canvas").evaluate(
        "canvas => [0.2, 0.8].map(at => canvas.getContext('2d')"
        ".getImageData(at * canvas.width, at * canvas.height, 1, 1).data[3] > 128)"
    )


def test_one_photo_by_keyboard(visit, client):
    page = visit(client)
    expect(page.locator("#model")).to_contain_text(client.inspector.model_id)
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(payload({"both.jpg": BOTH}))
    expect(page.locator("#explanation")).to_have_text(re.compile(r"(99|100)% chance of damage. Also found: "))
    expect(page.locator(".bar .type")).to_have_text(["Any damage", "Pothole", "Crack"])
    assert heat(page) == [True, True]

    for key in ["Tab", "Tab", "Home"]:
        page.keyboard.press(key)
    expect(page.locator("#stage canvas")).to_have_css("opacity", "0")
    for key in ["End", "Tab", "ArrowDown"]:
        page.keyboard.press(key)
    assert heat(page) == [False, True]
    page.keyboard.press("ArrowDown")
    assert heat(page) == [True, False]


def test_many_photos_fill_a_grid_worst_first_with_progress_and_errors(visit, serve):
    client = serve()
    page = visit(client)
    client.inspector.gate.clear()
    markup = "<img src=x onerror=alert(1)>.jpg"
    page.set_input_files("#files", payload({"fine.jpg": SOUND, "notes.jpg": b"text", markup: POTHOLE}))
    expect(page.get_by_role("progressbar")).to_have_attribute("max", "3")
    client.inspector.gate.set()
    expect(page.get_by_role("status")).to_have_text("1 damaged · 1 sound · 1 not judged")
    expect(page.locator(".card .name")).to_have_text([markup, "fine.jpg", "notes.jpg"])
    expect(page.locator(".card").last).to_contain_text("not an image")
    expect(page.locator("#verdict")).to_have_text("Pothole")
    page.locator(".card").nth(1).press("Enter")
    expect(page.locator("#verdict")).to_have_text("Sound road")
    assert heat(page) == [False, False]
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_text("Is this road damaged?")).to_be_visible()


def test_a_dropped_tiff_is_shown_although_browsers_cannot_read_it(visit, client):
    page = visit(client)
    tiff = list(encoded(road((96, 64), crack=(0, 0, 0.5, 0.5)), "tiff"))
    script = (
        "bytes => { const d = new DataTransfer(); d.items.add(new File([new Uint8Array(bytes)], 'a.tif')); return d }"
    )
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(script, tiff)})
    expect(page.locator("#verdict")).to_have_text("Crack")
    expect(page.locator("#stage img")).to_have_js_property("naturalWidth", 96)


def test_the_key_is_asked_for_until_it_is_right(visit, serve):
    page = visit(serve(api_key="s3cret"))
    page.get_by_label("API key").fill("guess")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That key was not accepted")).to_be_visible()
    page.get_by_label("API key").fill("s3cret")
    page.keyboard.press("Enter")
    expect(page.locator("#model")).to_contain_text("toy@")
    page.reload()
    page.set_input_files("#files", payload({"a.jpg": CRACK}))
    expect(page.locator("#verdict")).to_have_text("Crack")


def test_an_overload_is_waited_out(visit, serve):
    client = serve(max_queue=1)
    page = visit(client)
    client.inspector.gate.clear()
    others = [client.begin() for _ in range(3)]
    eventually(lambda: client.metric("mdem_queue_depth") == len(others))
    with page.expect_response(lambda response: response.status == 503):
        page.set_input_files("#files", payload({"a.jpg": CRACK}))
    client.inspector.gate.set()
    expect(page.locator("#verdict")).to_have_text("Crack")


def test_a_phone_can_take_a_photo_and_needs_no_sideways_scrolling(visit, client):
    page = visit(client, viewport={"width": 320, "height": 640}, has_touch=True)
    for name in ("a_very_long_name_" * 8, "b.jpg"):
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Take a photo").tap()
        assert chooser.value.element.get_attribute("capture") == "environment"
        chooser.value.set_files(payload({name: BOTH}))
        expect(page.locator("#filename")).to_have_text(name)
        expect(page.locator("#stage img")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_docs_work_offline_and_behind_the_key(visit, serve):
    page = visit(serve(api_key="s3cret"), "/docs", http_credentials={"username": "", "password": "s3cret"})
    page.locator(".opblock-summary", has_text="/classify").click()
    page.locator("input[type=file]").set_input_files(payload({"a.jpg": CRACK}))
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"label": "crack"')
