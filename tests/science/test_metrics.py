import pickle
import tracemalloc
import warnings
from importlib import import_module

import cv2
import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt
from scipy.stats import mannwhitneyu

from saliency_tasks import score
from saliency_tasks.metrics import METRICS, SUMMARY_METRICS, Totals, evaluate, prepare_mask
from saliency_tasks.metrics.cost import COST_ONE

py_sod_metrics = pytest.importorskip("py_sod_metrics")  # not in the extra from Python 3.14
reference_scores = import_module("benchmarks.scoring").reference_scores


def random_pair(seed, shape=None):
    """A noisy map of any range, and a mask of blobs or specks that may touch the edges."""
    rng = np.random.default_rng(seed)
    shape = shape or tuple(rng.integers(8, 70, 2))
    field = cv2.GaussianBlur(rng.random(shape), (0, 0), rng.uniform(0.3, 5))
    mask = field > np.quantile(field, rng.uniform(0.2, 0.95))
    values = mask * rng.uniform(-0.5, 2) + rng.random(shape)
    low, high = (0, 255) if seed % 2 else sorted(rng.choice(256, 2, replace=False))
    return np.interp(values, (values.min(), values.max()), (low, high)).astype(np.uint8), mask


def assert_equals_reference(saliency, mask):
    ours = score(saliency, mask)
    for name, expected in reference_scores(saliency, mask * np.uint8(255)).items():
        tolerance = 2e-5 if name == "weighted_f" else 1e-9
        assert ours[name] == pytest.approx(expected, abs=tolerance), name


@pytest.mark.parametrize("seed", range(60))
def test_metrics_equal_pysodmetrics(seed):
    assert_equals_reference(*random_pair(seed))


@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize("level", [None, 0, 100, 255])
def test_empty_and_full_masks_equal_pysodmetrics(fill, level):
    saliency, mask = random_pair(1)
    saliency = saliency if level is None else np.full_like(saliency, level)
    assert_equals_reference(saliency, np.full_like(mask, fill))
    assert score(saliency, np.full_like(mask, fill))["auc"] == 0.5


@pytest.mark.parametrize("level", [0, 1, 127, 128, 255])
def test_a_constant_map_is_not_stretched(level):
    mask = np.pad(np.ones((9, 12), bool), ((4, 7), (8, 3)))
    assert_equals_reference(np.full(mask.shape, level, np.uint8), mask)


@pytest.mark.parametrize("seed", range(6))
def test_unstretched_scores_equal_pysodmetrics(seed):
    saliency, mask = random_pair(2 * seed)
    ours = score(saliency, mask, stretch=False)
    peers = {"mae": "MAE", "s_measure": "Smeasure", "weighted_f": "WeightedFmeasure"}
    for name, peer in peers.items():
        measure = getattr(py_sod_metrics, peer)()
        measure.step(saliency / 255, mask, normalize=False)
        assert [ours[name]] == pytest.approx(list(measure.get_results().values()), abs=2e-5)


@pytest.mark.parametrize("seed", [1, 3, 5, 7])
def test_the_other_metrics_follow_their_definitions(seed):
    saliency, mask = random_pair(seed)
    ours = score(saliency, mask)
    cut = saliency >= min(2 * saliency.mean(), 255)
    assert ours["adaptive_precision"] == pytest.approx(mask[cut].mean())
    assert ours["adaptive_recall"] == pytest.approx(cut[mask].mean())
    assert ours["adaptive_iou"] == pytest.approx((cut & mask).sum() / (cut | mask).sum())
    ranked = mannwhitneyu(saliency[mask].astype(float), saliency[~mask].astype(float)).statistic
    assert ours["auc"] == pytest.approx(ranked / mask.sum() / (~mask).sum())
    points = [(mask[saliency >= t].mean(), (saliency >= t)[mask].mean()) for t in range(256)]
    best = max((1.3 * p * r / (0.3 * p + r), p) for p, r in points if p)
    assert (ours["best_f"], ours["best_precision"]) == pytest.approx(best)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (6, 7)])
def test_an_object_in_the_last_row_of_any_size_is_scored(shape):
    mask = np.zeros(shape, bool)
    mask[-1, -1] = True
    scores = score(mask, mask)
    assert all(0 <= value <= 2 for value in scores.values())
    assert [scores[name] for name in ("s_measure", "weighted_f", "max_f")] == pytest.approx([1] * 3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (700, 1), (200, 128), (190, 391), (3, 70_000)])
@pytest.mark.parametrize("specks", [1, 4, 300])
def test_false_alarms_cost_by_their_exact_distance_near_and_far(shape, specks):
    mask = np.zeros(shape, bool)
    mask.flat[np.random.default_rng(specks).integers(mask.size, size=specks)] = True
    expected = ~mask * (2 - 0.5 ** (distance_transform_edt(~mask) / 5))
    np.testing.assert_allclose(prepare_mask(mask).cost, expected * COST_ONE, rtol=0, atol=0.51)


def test_a_flat_quadrant_scores_alike_at_every_level():
    mask = np.zeros((30, 30), bool)
    mask[:5, 20:] = mask[20:, :5] = True
    values = [score(np.full((30, 30), level, np.uint8), mask)["s_measure"] for level in range(256)]
    assert np.abs(np.diff(values)).max() < 0.01


def test_every_form_of_map_and_mask_scores_alike():
    saliency, mask = random_pair(2)
    expected = score(saliency, mask)
    wide = saliency.astype(np.uint16) * 257
    maps = [saliency / 255, np.float32(saliency / 255), wide, np.asfortranarray(saliency)]
    maps.append((wide ^ 1).astype(">u2"))  # as Pillow reads some TIFFs
    for form in [*maps, np.dstack([saliency] * 3), (saliency / 255).tolist()]:
        assert score(form, mask) == expected
    grey = mask * np.uint8(255)
    masks = [mask * 1, mask * 1.0, mask * 255.0, mask * np.uint16(65535), grey, grey.view(bool)]
    masks.append((mask * 65535).astype(">u2"))
    for form in [*masks, np.where(mask, 129, 128), np.where(mask, 0.9, 0.2), mask[..., None]]:
        assert score(saliency, form) == expected


def test_a_map_of_another_size_is_resized_bilinearly():
    small, mask = random_pair(1, (20, 30))[0], random_pair(2, (41, 50))[1]
    assert score(small, mask) == score(cv2.resize(small, (50, 41)), mask)


@pytest.mark.parametrize(
    ("saliency", "mask", "message"),
    [
        ([[0.0, np.nan]], [[0, 1]], "NaN"),
        ([[0.0, np.inf]], [[0, 1]], "0 to inf"),
        ([[0.0, 255.0]], [[0, 1]], r"scale it to \[0, 1\]"),
        ([0.0, 1.0], [[0, 1]], r"map must have shape \(H, W\)"),
        ([[0.0, 1.0]], [[0, np.nan]], "mask must lie in"),
        ([[0.0, 1.0]], [[0, 2]], "mask > 0"),
        ([[0.0, 1.0]], np.zeros((0, 3)), "mask must have shape"),
    ],
)
def test_bad_arrays_are_refused(saliency, mask, message):
    with pytest.raises(ValueError, match=message):
        score(saliency, mask)


@pytest.fixture(scope="module")
def pairs():
    found = [random_pair(seed) for seed in range(20)]
    return [*found, (found[0][0], np.zeros_like(found[0][1]))]


def totals_of(*groups):
    totals = Totals()
    for rows in groups:
        totals.add(rows)
    return totals


def test_totals_give_the_three_kinds_of_max_f(pairs):
    rows = np.array([evaluate(saliency, prepare_mask(mask)) for saliency, mask in pairs])
    with warnings.catch_warnings(action="ignore"):
        f, e = py_sod_metrics.Fmeasure(), py_sod_metrics.Emeasure()
    for saliency, mask in pairs:
        f.step(saliency, mask * np.uint8(255))
        e.step(saliency, mask * np.uint8(255))
    p, r = f.get_results()["pr"].values()
    curves = {"precision": p, "recall": r, "f": f.get_results()["fm"]["curve"]}
    curves["e"] = e.get_results()["em"]["curve"]

    totals = totals_of(rows)
    summary = totals.summary()
    assert (totals.n, tuple(summary)) == (len(pairs), SUMMARY_METRICS)
    for name, curve in totals.curves().items():
        assert curve == pytest.approx(curves[name][::-1], abs=1e-9)
    assert summary["max_f"] == pytest.approx(curves["f"].max())
    assert summary["max_e"] == pytest.approx(curves["e"].max())
    assert summary["pooled_f"] == pytest.approx((1.3 * p * r / (0.3 * p + r)).max())
    assert summary["best_f"] == pytest.approx(np.max(f.changeable_fms, axis=1).mean())
    assert summary["mae_std"] == pytest.approx(rows[:, METRICS.index("mae")].std())


def test_totals_do_not_depend_on_order_or_grouping(pairs):
    rows = np.array([evaluate(saliency, prepare_mask(mask)) for saliency, mask in pairs])
    whole = totals_of(rows)
    parts = totals_of(*np.split(np.random.default_rng(0).permutation(rows), [0, 1, 8]))
    assert parts.summary() == whole.summary()
    np.testing.assert_equal(parts.curves(), whole.curves())


def test_totals_of_empty_masks_hold_no_nan():
    row = evaluate(np.zeros((4, 4), np.uint8), prepare_mask(np.zeros((4, 4), bool)))
    assert np.isfinite(list(totals_of([row]).summary().values())).all()
    with pytest.raises(ValueError, match="no image"):
        Totals().summary()


def test_a_large_mask_is_compact_and_scored_in_bounded_memory():
    mask = np.pad(np.ones((1400, 1900), bool), 50)
    saliency = mask * np.uint8(255)
    score(mask[:99, :99], mask[:99, :99])  # compiles
    tracemalloc.start()
    prepared = prepare_mask(mask)
    row = evaluate(saliency, prepared)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert prepared.nbytes < 2.1 * mask.size
    assert peak < 9 * mask.size
    assert row[METRICS.index("weighted_f")] == 1
    np.testing.assert_equal(evaluate(saliency, pickle.loads(pickle.dumps(prepared))), row)


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_a_prepared_soft_mask_has_the_threshold_of_score(scale):
    soft = np.tile(np.arange(0, 256, 5, dtype=np.uint8), (20, 1))
    saliency = soft[:, ::-1].copy()
    row = evaluate(saliency, prepare_mask(soft * scale))
    assert np.array_equal(row, evaluate(saliency, prepare_mask(soft > 128)))
