"""The report's statistics, against scipy and pandas."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from flows.report import sample
from flows.report.bootstrap import margins
from flows.report.charts import FLOOR_STYLE, Axis, style_of
from flows.report.comparison import compare
from flows.report.floor import floor_from
from flows.report.gallery import Gallery
from flows.report.previews import MOST_BYTES, thumbnail
from saliency_tasks.lighting import Light
from tests.jobs import run_directly, write_dataset


def scipy_interval(values):
    found = stats.bootstrap((values,), np.mean, method="percentile", n_resamples=5000, rng=1)
    return np.array(found.confidence_interval)


def assert_like(interval, expected, tolerance=0.08):
    assert interval == pytest.approx(expected, abs=tolerance * float(np.ptp(expected)))


def fussy(image):
    if image[0, 0, 0] % 4 == 0:
        raise ValueError("not this one")
    return image[..., 0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two data sets with the same file names, and a method that fails on some images."""
    root = tmp_path_factory.mktemp("numbers")
    sets = [write_dataset(root / "a", 60), write_dataset(root / "b", 30, shape=(40, 40))]
    lighting = {"gamma": [0.5]}
    return run_directly(
        sets, methods=["ft", fussy], light=[0.5, 1], lighting=lighting, out=root / "out"
    )


def per_image(run, dataset, metric, light=1):
    scores = run.scores.query("dataset == @dataset and light == @light and light_kind == 'gain'")
    return scores.pivot(index="image", columns="method", values=metric)


@pytest.mark.parametrize("count", [20, 500])
def test_margins_match_scipy_and_skip_missing_values(count):
    values = np.random.default_rng(count).beta(0.6, 3, (count, 2)).astype(np.float32)
    values[::5, 1] = np.nan
    for column, margin in zip(values.T, margins(values).T, strict=True):
        present = column[np.isfinite(column)]
        assert_like(present.mean() + margin, scipy_interval(present))


def test_margins_from_a_sample_are_those_of_the_whole():
    values = np.random.default_rng(0).beta(2, 5, 100_000).astype(np.float32)
    expected = 1.96 * values.std() / np.sqrt(len(values))
    assert_like(margins(values[:2000], share=0.02), np.array([-expected, expected]))


def test_one_image_has_no_interval():
    assert np.isnan(margins(np.array([[0.5], [np.nan]], np.float32))).all()


def test_intervals_of_a_run_match_scipy(run):
    groups = run.scores.groupby(["dataset", "method", "light_kind", "light"])
    for comparison in compare(run):
        assert len(comparison.rows) == 6
        for row in comparison.rows:
            own = groups.get_group((comparison.dataset, row.method, *astuple(row.light)))
            assert_like(row.estimates["mae"].interval, scipy_interval(own.mae))
            assert row.estimates["max_f"].interval is None


@pytest.mark.parametrize("light", [0.5, 1])
def test_differences_are_paired_on_the_images_that_both_scored(run, light):
    for comparison in compare(run):
        table = per_image(run, comparison.dataset, "s_measure", light)
        paired = (table["fussy"] - table["ft"]).dropna()
        assert 2 < len(paired) < len(table)
        difference = comparison.differences[Light("gain", light), "s_measure", "fussy", "ft"]
        assert difference.value == pytest.approx(paired.mean(), abs=1e-6)
        assert_like(difference.interval, scipy_interval(paired))


def test_differences_on_equal_images_match_scipy(tmp_path):
    data = write_dataset(tmp_path / "a", 40)
    run = run_directly(data, methods=["ft", "centre"], out=tmp_path / "out")
    table = per_image(run, "a", "mae")
    difference = compare(run)[0].differences[Light(), "mae", "centre", "ft"]
    assert_like(difference.interval, scipy_interval(table["centre"] - table["ft"]))


def test_no_two_lines_look_alike_in_grey():
    styles = [FLOOR_STYLE, *map(style_of, range(40))]
    assert len({(style.dashes, style.mark) for style in styles}) == len(styles)


def test_a_sampled_comparison_keeps_the_means_of_all_images(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_IMAGES", 10)
    data = write_dataset(tmp_path / "a", 40)
    run = run_directly(data, methods=["ft", "centre"], out=tmp_path / "out")
    (comparison,) = compare(run)
    means = per_image(run, "a", "mae").mean()
    assert comparison.sample.share == 0.25
    assert comparison.rows[0].estimates["mae"].value == pytest.approx(means["ft"])
    difference = comparison.differences[Light(), "mae", "ft", "centre"].value
    assert difference == pytest.approx(means["ft"] - means["centre"], abs=1e-6)


def test_the_gallery_holds_the_extremes(run):
    scores = run.scores.query("dataset == 'b' and method == 'ft'")
    normal = per_image(run, "b", "s_measure")["ft"]
    drops = normal - scores.groupby("image").s_measure.min()
    best, worst, fallen = Gallery(run, compare(run)).groups["b"]
    assert [strip.name for strip in best.strips] == list(normal.nlargest(3).index)
    assert [strip.name for strip in worst.strips] == list(normal.nsmallest(3).index)
    assert [strip.name for strip in fallen.strips[::2]] == list(drops.nlargest(3).index)


def test_the_floor_is_what_centre_would_score(run, tmp_path):
    requests = compare(run)[1].floor_requests
    floor = floor_from(run.fetch(requests), requests)
    real = run_directly(run.job.datasets[1].images, methods=["centre"], out=tmp_path)
    assert floor.images == 30
    assert floor.scores.items() <= real.details["scores"][0].items()


@pytest.mark.parametrize("values", [[0.5], [0, 255], [0.8301, 0.8304], [1500, 25000]])
def test_axes_fit_their_values(values):
    axis = Axis.fitting("x", [values])
    assert axis.low < min(values) <= max(values) < axis.high
    assert axis.high - axis.low <= 1.1 * np.ptp(values) + 0.011
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7


def test_even_noise_makes_a_small_preview():
    noise = np.random.default_rng(0).integers(0, 2, (224, 224, 3), dtype=np.uint8) * np.uint8(255)
    assert 0 < thumbnail(noise).size <= MOST_BYTES
    assert thumbnail(np.zeros(100, np.float32)).size == 0
