import math
import re

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, offline_page
from tests.survey import drive
from tests.toy_model import road


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def report(tmp_path):
    return (tmp_path / "out/report.html").as_uri()


def test_it_shows_the_survey_offline(browser, survey, located_photos, report, tmp_path):
    survey(located_photos)
    segments = drive.rows(tmp_path / "out/segments.csv")
    with offline_page(browser, report) as (page, requests):
        page.goto(report)
        expect(page.locator("#map path[id^=s]")).to_have_count(len(segments))
        colours = [page.get_attribute(f"#s{number}", "stroke") for number in (1, 3, 5)]
        assert colours[0] == colours[2] != colours[1]
        expect(page.locator("#worst tbody tr").first).to_contain_text("100–150 m")
        expect(page.locator("#types tr")).to_have_text([re.compile(r"pothole\s*5"), re.compile(r"crack\s*0")])
        expect(page.locator("footer")).to_contain_text("not PCI or PASER")
        assert page.locator(".gallery img").evaluate_all("all => all.map(img => img.naturalWidth)") == [160] * 5

        whole = page.get_attribute("#map svg", "viewBox")
        page.locator("#worst .rank").first.click()
        expect(page.locator("#info")).to_contain_text("mainly pothole")
        assert page.get_attribute("#map svg", "viewBox") != whole
        page.click("#fit")
        assert page.get_attribute("#map svg", "viewBox") == whole
        page.locator(".gallery img").first.click()
        expect(page.locator("#enlarged img")).to_be_visible()
        assert requests == []
    assert str(located_photos.parent) not in (tmp_path / "out/report.html").read_text()


def test_map_tiles_load_only_when_asked_for_and_lie_under_the_route(browser, survey, located_photos, report):
    survey(located_photos, map_tiles="https://tiles.invalid/{z}/{x}/{y}.png")
    with offline_page(browser, report) as (page, requests):
        page.goto(report)
        page.click("#zoom-out")
        assert requests == []
        page.check("#background")
        expect(page.locator("#info")).to_have_text("The background map did not load.")
        assert requests and all(url.startswith("https://tiles.invalid/") for url in requests)

        # Where the first tile's corner is on the screen tells where the start of the drive should be.
        url, left, top, side = page.locator("#tiles img").first.evaluate(
            "tile => [tile.src, ...['left', 'top', 'width'].map(name => parseFloat(tile.style[name]))]"
        )
        z, x, y = map(int, re.findall(r"\d+", url))
        longitude, latitude = map(math.radians, drive.HOME)
        column = (1 + longitude / math.pi) / 2 * 2**z
        row = (1 - math.log(math.tan(latitude) + 1 / math.cos(latitude)) / math.pi) / 2 * 2**z
        start = page.locator("#s1").evaluate(
            "path => { const p = path.getPointAtLength(0).matrixTransform(path.getCTM()); return [p.x, p.y] }"
        )
        assert start == pytest.approx([left + (column - x) * side, top + (row - y) * side], abs=3)


def test_it_reads_without_scripts_and_on_a_phone(browser, survey, located_photos, report):
    survey(located_photos)
    with offline_page(browser, report, java_script_enabled=False, viewport={"width": 360, "height": 700}) as (page, _):
        page.goto(report)
        expect(page.locator("#s3")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_names_stay_text(browser, survey, report, tmp_path):
    name = "<img src=x onerror=\"throw 1\"> & '{{7}}'"
    drive.write_photo(tmp_path / name / f"{name}.jpg", road(pothole=drive.PATCH), position=drive.HOME)
    survey(tmp_path / name)
    with offline_page(browser, report) as (page, requests):
        page.goto(report)
        expect(page.locator("h1")).to_have_text(name)
        expect(page.locator(".file")).to_have_text(f"{name}.jpg")
        assert requests == []


def test_photos_can_be_left_out(survey, located_photos, tmp_path):
    survey(located_photos)
    survey(located_photos, photos=False)
    text = (tmp_path / "out/report.html").read_text()
    assert "data:image" not in text and "Photos are left out" in text
