"""The fused method: its parts against plain references, its maps, and its weights file."""

import io
import pickle

import numpy as np
import pytest
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist
from skimage import data

from saliency_tasks import detect, relight, score
from saliency_tasks.detection import IMAGE
from saliency_tasks.methods.fused import build, weights
from saliency_tasks.methods.fused.cues import CUES, DISTANCES, relate
from saliency_tasks.methods.fused.network import forward
from saliency_tasks.methods.fused.pixels import measure
from saliency_tasks.methods.fused.refinement import smooth
from saliency_tasks.methods.fused.regions import ROWS, describe
from saliency_tasks.methods.fused.totals import column_totals, means_from_totals
from saliency_tasks.pictures.scenes import scenes
from saliency_tasks.superpixels import adjacency, region_means, slico
from saliency_tasks.superpixels.paths import best_paths

PHOTO = data.chelsea()


@pytest.fixture(scope="module")
def described():
    pixels = measure(PHOTO)
    labels = slico(pixels.rgb, count=60)
    return labels, describe(pixels, labels)


def saved(path, **changes):
    """The shipped weights with some arrays replaced, or left out where None."""
    arrays = {**np.load(io.BytesIO(weights.read(None))), **changes}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return str(path)


@pytest.mark.parametrize("gain", [0.2, 1, 1.6])
def test_objects_are_found_in_any_light(gain):
    some = list(scenes())[::2]
    scores = [score(detect(relight(image, gain)), mask)["adaptive_f"] for _, image, mask in some]
    assert np.mean(scores) > 0.8


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (200, 30, 90)])
def test_nothing_stands_out_of_a_flat_image(colour):
    assert not detect(np.full((40, 70, 3), colour, np.uint8)).any()


def test_dimming_is_undone():
    grey = data.camera()[..., None].repeat(3, axis=2)
    plain, dim = measure(grey), measure(relight(grey, 0.4))
    assert dim.gain / plain.gain == pytest.approx(2.5, rel=0.03)
    assert np.abs(plain.lab.astype(int) - dim.lab).mean() < 1


@pytest.mark.parametrize(
    ("given", "measured"),
    [((3, 4), (144, 192)), ((144, 192), (224, 304)), ((300, 400), (288, 384))],
)
def test_small_images_are_enlarged_only_a_little(given, measured):
    assert measure(np.zeros((*given, 3), np.uint8)).fine.shape[:2] == measured


def test_boundaries_join_the_regions_that_touch(described):
    labels, regions = described
    assert np.array_equal(regions.pairs, np.nonzero(np.triu(adjacency(labels))))
    assert regions.area.sum() == pytest.approx(1)


def test_distances_match_their_definitions(described):
    _, regions = described
    cues, distances = relate(regions)
    assert cues.shape == (CUES, len(regions.area))
    by_name = dict(zip(DISTANCES, distances, strict=True))
    plain = cdist(*[regions.table[ROWS["filters"]].T] * 2)
    assert by_name["filters"] == pytest.approx(plain / np.sqrt(np.mean(plain**2)), abs=2e-3)

    # The two kinds of path are made of the same steps, so each can be had from the other.
    highest = np.sqrt(4 * by_name["geodesic"])
    steps = np.full(highest.shape, np.inf)
    steps[tuple(regions.pairs)] = highest[tuple(regions.pairs)]
    assert by_name["geodesic"] == pytest.approx(floyd_warshall(steps**2 / 4, False), abs=1e-4)
    assert (by_name["weakest_boundary"] <= highest + 1e-5).all()


@pytest.mark.parametrize("count", [1, 2, 30])
@pytest.mark.parametrize(("summed", "chain"), [(True, np.add), (False, np.maximum)])
def test_best_paths_equal_floyd_and_warshalls(count, summed, chain):
    random = np.random.default_rng(0)
    pairs = np.array(np.nonzero(np.triu(random.random((count, count)) < 0.1, 1)))
    steps = random.random(pairs.shape[1], np.float32)
    expected = np.where(np.eye(count), 0, np.inf)
    expected[tuple(pairs)] = expected[tuple(pairs[::-1])] = steps
    for via in range(count):
        expected = np.minimum(expected, chain.outer(expected[:, via], expected[via]))
    found = np.empty((count, count), np.float32)
    best_paths(pairs, steps, found, summed=summed)
    assert found == pytest.approx(expected)


def test_means_from_totals_are_the_means_of_the_regions(described):
    labels, _ = described
    planes = np.random.default_rng(0).random((3, *labels.shape), np.float32)
    means = means_from_totals(column_totals(planes, planes.shape), labels)
    assert means == pytest.approx(region_means(labels, planes.transpose(1, 2, 0)).T, abs=1e-5)


def test_the_order_of_the_superpixels_does_not_matter(described):
    cues, distances = relate(described[1])
    shipped = weights.decode(weights.read(None))
    order = np.random.default_rng(0).permutation(cues.shape[1])
    shuffled = forward(shipped, cues[:, order], distances[:, order][:, :, order])
    assert shuffled.logits == pytest.approx(
        forward(shipped, cues, distances).logits[order], abs=1e-3
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (11, 7)])
def test_smoothing_is_a_joint_bilateral_filter(shape):
    random = np.random.default_rng(0)
    values, lab = random.random(shape, np.float32), random.integers(0, 30, (*shape, 3), np.uint8)
    places = np.indices(shape).reshape(2, -1).T
    offsets = np.abs(places[:, None] - places)
    sampled = ((offsets % 2 == 0) & (offsets <= 4)).all(axis=2)
    colours = lab.reshape(-1, 3) * [100 / 255, 1, 1]
    weight = sampled / (1 + (cdist(colours, colours) / 8) ** 2) ** 2
    expected = weight @ values.ravel() / weight.sum(axis=1)
    assert smooth(values, lab, reach=2, step=2).ravel() == pytest.approx(expected, abs=1e-5)


def test_the_shipped_weights_are_small():
    assert len(weights.read(None)) < 2e6


def test_the_recipe_follows_the_content_of_the_weights_and_not_their_path(tmp_path):
    path = tmp_path / "mine.npz"
    path.write_bytes(weights.read(None))
    assert build(IMAGE, weights=str(path)) == build(IMAGE)
    negated = -weights.decode(weights.read(None))["readout"]
    assert build(IMAGE, weights=saved(path, readout=negated)) != build(IMAGE)


def test_weights_travel_with_the_stage(tmp_path):
    path = tmp_path / "negated.npz"
    negated = -weights.decode(weights.read(None))["readout"]
    sent = pickle.dumps(build(IMAGE, weights=saved(path, readout=negated)))
    path.unlink()
    assert np.abs(pickle.loads(sent)(PHOTO) / 255 + detect(PHOTO, "fused") - 1).max() < 0.01


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"fused_format": None}, "no weights of the fused method"),
        ({"fused_format": 99}, "format 99"),
        ({"send": None}, "layers are missing"),
        ({"reduce": np.zeros(3)}, "wrong shape"),
        ({"embed": np.zeros((3, 3))}, "'embed' of shape"),
        ({"cue_mean": np.full((CUES, 1), np.nan)}, "finite"),
        ({"cue_mean": np.full((CUES, 1), "text")}, "floating-point"),
        ({"cue_mean": np.array([{}])}, "plain arrays"),
    ],
)
def test_wrong_weights_are_refused(tmp_path, changes, reason):
    with pytest.raises(ValueError, match=f"bad.npz as weights: .*{reason}.*saliency fit"):
        build(IMAGE, weights=saved(tmp_path / "bad.npz", **changes))


def test_files_that_are_no_weights_are_refused(tmp_path):
    shipped = weights.read(None)
    flipped = bytearray(shipped)
    flipped[len(shipped) // 2] ^= 1
    for name, content in {"empty": b"", "cut": shipped[:-99], "flipped": flipped}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match="not an intact"):
            build(IMAGE, weights=str(tmp_path / name))
    with pytest.raises(ValueError, match="No such file"):
        build(IMAGE, weights=str(tmp_path / "missing.npz"))
    np.savez_compressed(tmp_path / "huge.npz", zeros=np.zeros(2**25 + 1, np.uint8))
    with pytest.raises(ValueError, match="larger than 32 MB"):
        build(IMAGE, weights=str(tmp_path / "huge.npz"))


def test_measurements_do_not_depend_on_where_arrays_lie_in_memory():
    first, ballast = measure(PHOTO), []
    for turn in range(10):
        ballast.append(np.empty(1000 + 4099 * turn, np.uint8))
        again = measure(PHOTO)
        assert np.array_equal(again.edges, first.edges)
        assert np.array_equal(again.totals, first.totals)
