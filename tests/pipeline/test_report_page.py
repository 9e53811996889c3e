"""report.html, in a real browser.

Set SALIENCY_TEST_REPORT to the report of any other run to put it through the same checks.
"""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from flows import report_runs
from flows.cli.printing import print_outcome
from flows.engine.workers import Pool
from flows.report import write_report
from flows.results.result import open_run
from storage.decoding import encode_png
from tests.jobs import run_directly, write_dataset
from tests.servers import require

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
HOSTILE = ["<script>alert(1)", "=1+1", "_a_b 5% & $x$", "\"'><img src=x onerror=alert(1)>"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=QUIET)


@contextmanager
def opened(browser, report, width=1280):
    """The page, which must log nothing, request nothing, and fit its window."""
    url, trouble = report.resolve().as_uri(), []
    with browser.new_page(viewport={"width": width, "height": 900}) as page:
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: trouble.append(happened))
        page.on("request", lambda request: request.url == url or trouble.append(request.url))
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        yield page
    assert not trouble


def report_of(data, out, **settings):
    run_directly(data, out=out, report=True, **settings)
    return out / "report.html"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    if other := os.environ.get("SALIENCY_TEST_REPORT"):
        return Path(other)
    root = tmp_path_factory.mktemp("page")
    data = write_dataset(root / "data", 12)
    return report_of(data, root / "out", methods=["ft", "ocltp", "centre"], light=[0.2, 1, 2])


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_is_whole_and_offline(browser, report, width):
    assert report.stat().st_size < 10e6
    with opened(browser, report, width) as page:
        headings = page.locator("h2").all_inner_texts()
        name = page.locator("h1").inner_text()
        assert [heading.removesuffix(f" {name}") for heading in headings[:-3]] == [
            "Scores",
            "Score against gain",
            "Precision, recall, F and E",
            "Spread from image to image",
            "Scores by kind of image",
            "Paired differences",
            "Gallery",
            "One image through every stage",
        ]
        assert headings[-3:] == ["Time and reuse", "Failures", "Protocol and settings"]
        assert all(name in text for text in page.locator("article :is(h2, h3)").all_inner_texts())
        seen, *rows = (
            r.locator("figcaption").all_inner_texts() for r in page.locator(".walk").all()
        )
        assert seen == ["load", "relight"]
        assert [row[-1] for row in rows] == page.locator(".walk > p > b").all_inner_texts()[1:]
        assert rows[0] == ["ft"] and {"superpixels", "ocltp.luv", "ocltp"} <= set(rows[1])
        assert page.locator(".gap").count() == 0


def test_the_table_filters_and_sorts(browser, report):
    summary = open_run(report.parent).summary
    with opened(browser, report) as page:

        def shown(cell):
            return page.locator(f".scores tbody tr:visible > {cell}")

        page.locator(".scores button", has_text="S-measure").click()
        ranked = summary.query("light == 1").sort_values("s_measure", ascending=False)
        assert shown("th").all_inner_texts() == list(ranked.method)

        page.locator("select").first.select_option("")
        for expected in (sorted(summary.mae), sorted(summary.mae, reverse=True)):
            page.locator(".scores button", has_text="MAE").click()
            cells = shown(":last-child").all_inner_texts()
            assert [cell.split()[0] for cell in cells] == [f"{mae:.3f}" for mae in expected]


def test_paired_differences_follow_the_chosen_light(browser, report):
    summary = open_run(report.parent).summary.set_index(["light", "method"])
    with opened(browser, report) as page:
        page.locator("[data-choose=light]").first.select_option("0.2")
        page.locator("[data-choose=metric]").last.select_option("mae")
        gap = summary.mae[0.2, "ft"] - summary.mae[0.2, "centre"]
        cell = page.locator(".pairs:visible tbody tr").first.locator("td").last.inner_text()
        assert cell.split()[0].replace("\N{MINUS SIGN}", "-") == f"{gap:+.3f}"
        assert page.locator(".pairs:visible th").first.inner_text() == "MAE at gain 0.2"


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    """A second run, with a broken image, an empty mask, boxes, crops and all that is optional."""
    root = tmp_path_factory.mktemp("eventful")
    data = write_dataset(root / "data", 6)
    job = {"methods": ["ft", "sr"], "crop": "1:1,16:9", "metrics": "hce", "breakdown": True}
    sets = [data, write_dataset(root / "unlabelled", [7], masks=False)]
    run_directly(sets, out=root / "out", **job)
    write_dataset(data, [6])
    (data / "masks/0006.png").write_bytes(encode_png(np.zeros((48, 64), np.uint8)))
    (data / "images/broken.png").write_bytes(b"no picture")
    return report_of(sets, root / "out", **job)


@pytest.mark.parametrize("width", [1280, 360])
def test_failures_reuse_boxes_crops_and_optional_scores_show(browser, eventful, width):
    with opened(browser, eventful, width) as page:
        assert "broken.png" in page.locator(".cause").inner_text()
        work = page.locator(".work tr", has=page.get_by_text("boxes", exact=True))
        assert work.locator("td").all_inner_texts()[:2] == ["2", "14"]
        for label in ("box", "crop 1:1", "crop 16:9"):
            box = page.locator("#gallery-2").get_by_alt_text(label, exact=True).bounding_box()
            assert box["width"] > 60 and box["x"] + box["width"] <= width
        assert page.locator(".scores thead th").last.inner_text() == "HCE"
        assert "1 of 7 masks is empty" in page.locator("#scores-1").inner_text()
        traits = page.locator(".breakdown:visible th[colspan]").all_inner_texts()
        assert traits == ["Object size", "Objects", "Distance from centre", "Brightness"]


@pytest.mark.parametrize("width", [1280, 360])
def test_a_click_enlarges_a_picture(browser, eventful, width):
    with opened(browser, eventful, width) as page:
        small, large = page.locator(".tiles img"), page.locator("dialog img")
        small.first.click()
        box = large.bounding_box()
        assert 3 * small.first.bounding_box()["width"] < box["width"] <= width - box["x"]
        page.keyboard.press("ArrowRight")
        assert large.get_attribute("src") == small.nth(1).get_attribute("src")
        large.click()
        assert large.is_hidden()


def test_after_back_the_menus_name_what_the_tables_show(browser, report):
    with browser.new_page() as page:
        page.goto(report.resolve().as_uri())
        page.locator("select").first.select_option("0.2")
        page.locator("select").last.select_option("mae")
        page.goto("about:blank")
        page.go_back()
        for menu in page.locator("select").all():
            kind = f"data-{menu.get_attribute('data-choose')}"
            shown = page.locator(f"[{kind}]:visible").all()
            assert {part.get_attribute(kind) for part in shown} == {menu.input_value()}


def test_a_limit_and_a_part_are_named_wherever_scores_are(browser, tmp_path, capsys, monkeypatch):
    data = write_dataset(tmp_path / "data", 5)
    datasets = [{"images": data, "name": "a"}, {"images": data, "name": "b", "part": [1, 3]}]
    job = {"methods": ["ft", "sr"], "light": [0.5, 1], "limit": 4}
    report = report_of(datasets, tmp_path / "out", **job)
    subsets = ["first 4 of 5", "2 to 3 of 5"]
    with opened(browser, report) as page:
        assert page.locator("h1").inner_text() == "a (first 4 of 5), b (2 to 3 of 5)"
        assert page.locator("[id^=scores] h2 .alert").all_inner_texts() == [
            f"({s})" for s in subsets
        ]
    result = open_run(report.parent)
    monkeypatch.setattr("flows.report.paper.charts_of", lambda *_: [])  # which take long to draw
    print_outcome(result.details, [])
    printed = capsys.readouterr().out
    paper = Path(report_runs(result).paper)
    tables = {p.name: p.read_text() for p in paper.iterdir() if p.suffix in (".tex", ".md", ".csv")}
    del tables["figure.tex"]
    for dataset, subset in zip("ab", subsets, strict=True):
        assert f"{dataset} ({subset})" in printed
        own = [name for name in tables if name[1] != "-" or name[0] == dataset]
        assert len(own) == 13 and all(subset in tables[name] for name in own)
    whole = run_directly(data, methods="ft", limit=5, out=tmp_path / "whole")
    assert whole.details["datasets"][0]["subset"] is None


def test_hostile_names_stay_text(browser, tmp_path):
    data = write_dataset(tmp_path / "data", len(HOSTILE))
    for number, name in enumerate(HOSTILE):
        for folder in ("images", "masks"):
            (data / folder / f"{number:04d}.png").rename(data / folder / f"{name}.png")
    (data / "images" / "<script>broken.png").write_bytes(b"no picture")
    methods = [{"method": "ft", "name": name} for name in HOSTILE]
    datasets = [{"images": data, "name": name} for name in HOSTILE[:2]]
    report = report_of(datasets, tmp_path / "out", methods=methods)
    with opened(browser, report, 360) as page:
        assert page.locator("script").count() == 1
        assert page.locator("h1").inner_text() == ", ".join(HOSTILE[:2])
        assert page.locator("#set-1 .scores tbody th").all_inner_texts() == HOSTILE
        pictured = set(page.locator("article .strip > p > b").all_inner_texts())
        assert pictured == {f"{name}.png" for name in HOSTILE}
        assert "<script>broken.png" in page.locator("#failures").inner_text()


def test_without_masks_it_is_a_gallery(browser, tmp_path):
    data = write_dataset(tmp_path / "data", 3, masks=False)
    with opened(browser, report_of(data, tmp_path / "out", methods=["ft"], light=[0.5, 1])) as page:
        assert page.locator("h2").first.inner_text() == "Gallery data"
        assert page.locator("#gallery-1 img").count() == 3 * 4 + 2
        assert "ft" in page.locator(".work th").all_inner_texts()


def test_the_least_confident_come_first_with_their_boxes_crops_and_cutouts(browser, tmp_path):
    data = write_dataset(tmp_path / "data", 8, masks=False)
    Image.new("RGB", (64, 48), "grey").save(data / "images/wall.png")
    report = report_of(data, tmp_path / "out", crop="1:1,16:9")
    table = open_run(tmp_path / "out").boxes.query("box == 'object'")
    least = table.sort_values("confidence", kind="stable")[:6]
    with opened(browser, report, 360) as page:
        strips = page.locator("h3:has-text('Least confident') + div .strip")
        assert strips.locator("p > b:first-child").all_inner_texts() == list(least.image)
        assert strips.locator("p > b:last-child").all_inner_texts() == [
            f"confidence {row.confidence:.2f}" if row.found else "no object found"
            for row in least.itertuples()
        ]
        tiles = {
            tile.get_attribute("alt"): np.asarray(Image.open(urlopen(tile.get_attribute("src"))))
            for tile in strips.last.locator("img").all()
        }
    assert list(tiles) == ["box", "crop 1:1", "crop 16:9", "cut-out", "neural"]
    assert [tiles[name].shape[:2] for name in ("crop 1:1", "crop 16:9")] == [(48, 48), (36, 64)]
    box = least.iloc[-1]
    red, _, blue = tiles["box"][box.y0, (box.x0 + box.x1) // 2].tolist()
    assert red > 150 and red > blue + 40  # yellow
    assert tiles["cut-out"][1, 1].min() > 190  # where the photograph is dark


def test_one_image_one_method_one_light(browser, tmp_path):
    data = write_dataset(tmp_path / "data", 1)
    with opened(browser, report_of(data, tmp_path / "out", methods=["ft"], light=[0.5])) as page:
        assert page.locator(".scores small").count() == 0
        assert page.locator("#gallery-1 img").count() == 3
        assert "The floor" in page.locator("#scores-1").inner_text()


def test_ready_maps_appear_in_normal_light_only(browser, tmp_path):
    data = write_dataset(tmp_path / "data", 6)
    theirs = shutil.copytree(data / "masks", tmp_path / "theirs")
    settings = {"methods": ["ft", f"maps:{theirs}"], "light": [0.1, 1], "lighting": {"gamma": [3]}}
    with opened(browser, report_of(data, tmp_path / "out", **settings)) as page:
        for kind in ("gain", "gamma"):
            chart = page.locator(".chart", has_text=f"Score against {kind}").locator(".panels svg")
            assert chart.first.locator("[data-line=ft] .mark").count() == 2
            assert chart.first.locator("[data-line=theirs] .mark").count() == 1
            assert chart.first.locator("[data-line='centre (floor)']").count() == 1
        assert set(page.locator(".gap").all_inner_texts()) == {"no map"}


def test_a_second_report_needs_no_image_and_no_worker(tmp_path, monkeypatch):
    data = write_dataset(tmp_path / "data", 8)
    report = report_of(data, tmp_path / "out", methods=["ocltp"], light=[0.5, 1])
    first = report.read_bytes()
    report.unlink()
    shutil.rmtree(data)
    monkeypatch.delattr(Pool, "submit")
    write_report(open_run(report.parent))
    assert report.read_bytes() == first


def test_images_that_are_gone_leave_gaps(browser, tmp_path):
    data = write_dataset(tmp_path / "data", 80)
    run_directly(data, methods=["ft"], out=tmp_path / "out")
    shutil.rmtree(data)
    write_report(open_run(tmp_path / "out"))
    with opened(browser, tmp_path / "out" / "report.html") as page:
        strip = page.locator(".strip").first
        assert strip.locator(".gap").all_inner_texts() == ["no preview"] * 2
        assert strip.locator("img").get_attribute("alt") == "ft"
        assert "a file is missing" in strip.inner_text()
        assert "No image failed" in page.locator("#failures").inner_text()


def test_size_does_not_grow_with_the_data_set(tmp_path):
    def size(count):
        data = write_dataset(tmp_path / f"data{count}", count, shape=(24, 32))
        for number in range(count // 4):
            (data / "images" / f"broken{number}.png").write_bytes(b"no picture %d" % number)
        out = tmp_path / f"out{count}"
        return report_of(data, out, methods=["ft", "centre"], light=[0.5, 1]).stat().st_size

    assert size(400) < 1.05 * size(20)


def test_a_report_in_a_bucket(s3, tmp_path):
    data = write_dataset(tmp_path / "data", 3)
    result = run_directly(data, methods=["ft"], out=f"{s3}/out", report=True)
    assert f"{result.summary.mae[0]:.3f}<small>" in result.out.read("report.html").decode()
