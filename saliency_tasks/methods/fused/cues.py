"""How the superpixels relate: the distances between them, and the cues that follow from those."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.methods.fused.regions import ROWS, Regions
from saliency_tasks.superpixels import geodesic_distances

LOOKS = ("lightness", "chroma", "palette", "filters", "ocltp", "invariant")
PATHS = ("geodesic", "weakest_boundary")
PLACES = ("apart", "above", "below", "across")
DISTANCES = (*LOOKS, *PATHS, *PLACES)
CUES = 223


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

    own = regions.table[: ROWS["palette"].start]
    varying = own[ROWS["colour"].start : ROWS["ocltp"].start]
    centred = varying - varying.mean(axis=1, keepdims=True)
    contrasts = _contrasts(distances[: -len(PLACES)], places[0], rows)
    chroma = np.hypot(*features["chroma"])[None]
    cues = np.concatenate([own, np.abs(rows["position"]), chroma, centred, contrasts])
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
    one, other = regions.pairs
    boundaries = regions.boundaries / (regions.boundaries.mean() + 0.5)
    change = looks[:4, one, other].mean(axis=0)
    steps = np.sqrt(boundaries * change / (change.mean() + 0.01))
    lengths = np.full(out.shape[1:], np.inf, np.float32)
    lengths[one, other] = lengths[other, one] = steps
    out[0] = geodesic_distances(lengths < np.inf, lengths * lengths / 4)
    _highest_steps(lengths, lengths[0].copy(), np.zeros((2, len(lengths)), np.int64), out[1])


@kernel
def _highest_steps(lengths: Array, nearest: Array, work: Array, out: Array) -> None:
    """The longest step on the path whose longest step is least, by Prim's spanning tree."""
    count = len(lengths)
    parents, joined = work[0], work[1]
    for one in range(count):
        for other in range(count):
            out[one, other] = 0
    joined[0] = 1
    for _ in range(count - 1):
        new, step = 0, np.float32(np.inf)
        for node in range(count):
            if not joined[node] and nearest[node] < step:
                new, step = node, nearest[node]
        parent = parents[new]
        for node in range(count):
            if joined[node]:
                out[new, node] = out[node, new] = max(out[parent, node], step)
            elif lengths[new, node] < nearest[node]:
                nearest[node], parents[node] = lengths[new, node], new
        joined[new] = 1


@kernel
def _offsets(y: Array, x: Array, out: Array) -> None:
    for one in range(len(y)):
        for other in range(len(y)):
            down, across = y[other] - y[one], x[other] - x[one]
            out[0, one, other] = down * down + across * across
            out[1, one, other] = max(down, np.float32(0))
            out[2, one, other] = max(-down, np.float32(0))
            out[3, one, other] = abs(across)


def _contrasts(distances: Array, apart: Array, rows: dict[str, Array]) -> Array:
    """For each distance: contrast with parts of the image, and where the like regions lie."""
    area, (y, x), sides = rows["area"][0], rows["position"], rows["sides"]
    radius = y * y + x * x
    border = sides.max(axis=0)
    parts = np.vstack([area, area * np.exp(-4 * radius), sides])
    to_parts = (parts / parts.sum(axis=1, keepdims=True)) @ distances
    near = np.exp(-10 * apart) * area[:, None]
    local = np.einsum("kmn,mn->kn", distances, near) / near.sum(axis=0)
    to_border = distances[:, border > 0].min(axis=1)

    alike = np.exp(np.maximum(-5 * distances, -20))
    sums = np.vstack([area, area * y, area * x, area * radius, border / border.sum()]) @ alike
    mass, mean_y, mean_x, mean_radius, on_border = sums.transpose(1, 0, 2)
    offset = (mean_y**2 + mean_x**2) / mass**2
    return np.concatenate(
        [
            *to_parts[:, :4].transpose(1, 0, 2),
            to_parts[:, 4:].min(axis=1),
            local,
            to_border,
            np.log(mass),
            np.sqrt(np.abs(mean_radius / mass - offset)),
            np.sqrt(offset),
            np.sqrt(on_border / np.sqrt(mass)),
        ]
    )
