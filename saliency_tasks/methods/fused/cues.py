"""How the superpixels relate: the distances between them, and each one's cues."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.methods.fused.regions import ROWS, Regions
from saliency_tasks.superpixels.paths import best_paths

LOOKS = ("lightness", "chroma", "filters", "ocltp", "invariant")
PATHS = ("geodesic", "weakest_boundary")
PLACES = ("apart", "above", "below", "across")
DISTANCES = (*LOOKS, *PATHS, *PLACES)
CUES = 123


def relate(regions: Regions) -> tuple[Array, Array]:
    """The network's input: float32 cues (cues, N) and `DISTANCES` (kinds, N, N)."""
    rows = {name: regions.table[span] for name, span in ROWS.items()}
    count = regions.table.shape[1]
    distances = np.empty((len(DISTANCES), count, count), np.float32)
    looks, paths, places = np.split(distances, [len(LOOKS), -len(PLACES)])

    features = {**rows, "lightness": rows["colour"][:1], "chroma": rows["colour"][1:]}
    for name, out in zip(LOOKS, looks, strict=True):
        _relative_distances(features[name], out)
    _path_distances(regions, looks, paths)
    _offsets(rows["position"][0], rows["position"][1], places)

    own = regions.table[ROWS["position"].start :]
    varying = regions.table[ROWS["colour"].start : ROWS["ocltp"].start]
    centred = varying - varying.mean(axis=1, keepdims=True)
    chroma = np.hypot(*features["chroma"])[None]
    cues = np.concatenate([rows["area"] * count, own, np.abs(rows["position"]), chroma, centred])
    return cues, distances


def _relative_distances(features: Array, out: Array) -> None:
    """Euclidean distances between columns, in units of their root mean square."""
    centred = features - features.mean(axis=1, keepdims=True)
    centred /= np.sqrt(2 * np.vdot(centred, centred) / centred.shape[1] + 1e-3)
    squares = np.einsum("cn,cn->n", centred, centred)
    ones = np.ones_like(squares)
    np.matmul(
        np.vstack([-2 * centred, squares, ones]).T, np.vstack([centred, ones, squares]), out=out
    )
    np.sqrt(np.abs(out, out=out), out=out)
    np.fill_diagonal(out, 0)


def _path_distances(regions: Regions, looks: Array, out: Array) -> None:
    """A step between neighbours is long if their boundary is sharp and they look different."""
    one, other = regions.pairs
    boundaries = regions.boundaries / (regions.boundaries.mean() + 0.5)
    change = looks[: LOOKS.index("ocltp"), one, other].mean(axis=0)
    steps = np.sqrt(boundaries * change / (change.mean() + 0.01))
    best_paths(regions.pairs, steps * steps / 4, out[0], summed=True)
    best_paths(regions.pairs, steps, out[1], summed=False)


@kernel
def _offsets(y: Array, x: Array, out: Array) -> None:
    for one in range(len(y)):
        for other in range(len(y)):
            down, across = y[other] - y[one], x[other] - x[one]
            out[0, one, other] = down * down + across * across
            out[1, one, other] = max(down, np.float32(0))
            out[2, one, other] = max(-down, np.float32(0))
            out[3, one, other] = abs(across)
