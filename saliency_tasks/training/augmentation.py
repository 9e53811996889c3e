"""The pictures that one labelled photograph is turned into.

Photograph sets hold one large, well lit object in every picture. Users' pictures do not, so some
are made empty, grey, tiny, elongated or badly lit, and some get a drawn ground or a drawn object.
"""

import cv2
import numpy as np
from numpy.random import Generator

from saliency_tasks.arrays import Array, Image, Map, Mask, resize
from saliency_tasks.lighting import Light, apply_light

# Each kind of light's share of the relit pictures, and the range of its levels.
_LIGHTS = {
    "gain": (0.6, 0.05, 2.2),
    "exposure": (0.12, 0.01, 6),
    "gamma": (0.07, 0.3, 3.2),
    "temperature": (0.07, 2000, 15000),
    "gradient": (0.06, 0.03, 0.5),
    "shadow": (0.08, 0.05, 0.5),
}


def make_example(image: Image, mask: Mask) -> Array:
    """The image, with its mask as a fourth channel."""
    soft = cv2.resize(mask * np.uint8(255), image.shape[1::-1], interpolation=cv2.INTER_AREA)
    return np.dstack([image, soft])


def augment(example: Array, side: int, random: Generator, *, invent: bool) -> tuple[Image, Map]:
    """A square picture and its soft mask.

    Only with `invent` are objects and grounds taken away or drawn. A user's own pictures may call
    anything the object, which invented ones could contradict.
    """
    image, mask = cv2.cvtColor(example, cv2.COLOR_RGBA2RGB), example[..., 3].copy()
    scene = random.random() if invent else 1
    if scene < 0.06:
        image, mask = _without_object(image, mask, side, random), np.zeros((side, side), np.uint8)
    else:
        image, mask = _reframe(image, mask, side, random)
        if scene < 0.095:
            image = _blend(image, (_plain if scene < 0.08 else _texture)(side, random), mask)
        elif scene < 0.115:
            ground, mask = _without_object(image, mask, side, random), _drawn_shape(side, random)
            image = _blend(_plain(side, random, unlike=ground), ground, mask)
        elif scene < 0.135:
            image, mask = _repeated(image, mask, side, random)
    return _degrade(image, random), mask


def _reframe(image: Image, mask: Map, side: int, random: Generator) -> tuple[Image, Map]:
    """Mirror, turn, stretch and zoom. Zooming out shows reflections, and so several objects."""
    size = np.array(mask.shape[::-1], float)
    far = random.random() < 0.25
    extent = random.uniform(1.1, 1.9) if far else random.uniform(0.78, 1.05)
    stretch = np.exp(random.normal(0, 0.4 if random.random() < 0.1 else 0.08))
    window = size * extent * np.array([stretch, 1 / stretch]).clip(0.7, 2)
    centre = (size - 1) / 2 + random.uniform(-0.5, 0.5, 2) * abs(window - size)
    angle = random.normal(0, 0.12) if random.random() < 0.3 else 0
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = turn * window / side * [random.choice([-1, 1]), 1]
    to_source = np.column_stack([linear, centre - linear.sum(axis=1) * (side - 1) / 2])
    # A reflection of an object that the frame cuts would join it to its double.
    is_cut = max(edge.mean() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1])) > 8
    framed = far and (is_cut or random.random() < 0.5)
    border = cv2.BORDER_CONSTANT if framed else cv2.BORDER_REFLECT
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    image, mask, inside = (
        cv2.warpAffine(each, to_source, (side, side), flags=flags, borderMode=border)
        for each in (image, mask, np.full_like(mask, 255))
    )
    if framed:
        ground = _background(image, np.maximum(mask, 255 - inside), side, random)
        soft = cv2.blur(cv2.erode(inside, np.ones((13, 13))), (11, 11))
        near_object = cv2.blur(cv2.dilate(mask, np.ones((7, 7))), (5, 5))
        fully_inside = cv2.erode(inside, np.ones((3, 3)))
        image = _blend(image, ground, np.minimum(np.maximum(soft, near_object), fully_inside))
    return image, mask


def _without_object(image: Image, mask: Map, side: int, random: Generator) -> Image:
    if (kind := random.random()) < 0.55:
        return (_plain if kind < 0.15 else _texture)(side, random)
    # Reflections would give an empty picture away, so half are stretched instead.
    return _background(image, mask, side, random, stretch=kind < 0.8)


def _background(
    image: Image, mask: Map, side: int, random: Generator, *, stretch: bool = False
) -> Image:
    """The largest of some random rectangles that miss the mask, made to fill a square."""
    sums = cv2.integral(mask)
    top, bottom = np.sort(random.integers(0, mask.shape[0] + 1, (2, 400)), axis=0)
    left, right = np.sort(random.integers(0, mask.shape[1] + 1, (2, 400)), axis=0)
    covered = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    heights, widths = bottom - top, right - left
    merit = (covered == 0) * heights * widths * np.minimum(heights, widths)
    if merit[best := merit.argmax()] < 16**3:
        return _plain(side, random)
    part = image[top[best] : bottom[best], left[best] : right[best]]
    if stretch:
        return resize(part, (side, side))
    zoom = random.uniform(1, 2.2)
    part = cv2.resize(part, None, fx=zoom, fy=zoom)[:side, :side]
    missing = side - np.array(part.shape[:2])
    (above, before), (below, after) = (first := random.integers(0, missing + 1)), missing - first
    return cv2.copyMakeBorder(part, above, below, before, after, cv2.BORDER_REFLECT)


def _plain(side: int, random: Generator, unlike: Image | None = None) -> Image:
    """One colour, often white or grey, with some shading and grain of any coarseness."""
    while True:
        grey = random.choice([255, random.uniform(0, 255)])
        colour = np.full(3, grey) if random.random() < 0.4 else random.uniform(0, 255, 3)
        if unlike is None or np.abs(colour - cv2.mean(unlike)[:3]).max() > 60:
            break
    return _grained(np.full((side, side, 3), colour, np.float32), random)


def _grained(values: Array, random: Generator) -> Image:
    for cells, strongest in ((2, 20), (random.integers(8, 80), 12), (len(values), 25)):
        if random.random() < 0.5:
            noise = random.standard_normal((cells, cells, random.choice([1, 3])), np.float32)
            values += random.uniform(0, strongest) * np.atleast_3d(resize(noise, values.shape))
    return values.clip(0, 255).astype(np.uint8)


def _texture(side: int, random: Generator) -> Image:
    """Many like things, of which none stands out: pebbles, blades or tiles."""
    colour = random.uniform(60, 200) + random.normal(0, random.choice([0, 10, 35]), 3)
    size, spread = side * np.exp(random.uniform(-4.2, -2.4)), random.uniform(0.08, 0.35)
    gap = (colour * random.uniform(0.1, 0.6)).tolist()
    canvas = np.full((side, side, 3), gap, np.float32)
    if random.random() < 0.25:
        steps = np.arange(-1, side / size + 1) * size
        tiles = [(2 * x + row % 2 * size, y) for row, y in enumerate(steps) for x in steps[:40]]
        boxes = [(centre, (1.9 * size, 0.85 * size), 0) for centre in tiles]
    else:
        count, length = min(int((side / size) ** 2), 900), random.choice([1, 1.4, 1.4, 4])
        axes = 2 * size * np.exp(random.normal(0, 0.35, (count, 2))) * [length, 1 / length]
        centres, angles = random.uniform(0, side, (count, 2)), random.uniform(0, 180, count)
        boxes = list(zip(centres.tolist(), axes.tolist(), angles.tolist(), strict=True))
    is_round, edge = boxes[0][2] != 0 and random.random() < 0.7, int(random.integers(1, 4))
    for box, shade in zip(boxes, np.exp(random.normal(0, spread, len(boxes))), strict=True):
        corners = cv2.boxPoints(box)
        if is_round:  # cutting the corners twice gives a pebble
            for _ in range(2):
                ahead = np.roll(corners, -1, axis=0)
                corners = np.hstack([3 * corners + ahead, corners + 3 * ahead]).reshape(-1, 2) / 4
        outline = [corners.astype(np.int32)]
        cv2.polylines(canvas, outline, True, gap, 2 * edge)
        cv2.fillPoly(canvas, outline, (colour * shade).tolist())
    return _grained(cv2.GaussianBlur(canvas, (0, 0), random.uniform(0.5, 1.5)), random)


def _drawn_shape(side: int, random: Generator) -> Map:
    """A disc, an ellipse or a polygon, often with thin limbs."""
    mask = np.zeros((side, side), np.uint8)
    centre, radius = random.uniform(0.25, 0.75, 2) * side, random.uniform(0.05, 0.3) * side
    angles = np.linspace(0, 2 * np.pi, random.choice([3, 4, 4, 6, 60, 60, 60]), endpoint=False)
    angles += random.choice([np.pi / 4, random.uniform(0, np.pi)])
    outline = np.column_stack([np.cos(angles), np.sin(angles)]) * random.uniform(0.6, 1.2, 2)
    cv2.fillPoly(mask, [(centre + radius * outline).astype(np.int32)], 255, cv2.LINE_AA)
    for _ in range(random.choice([0, 0, 2, 4, 7])):
        limb = centre + np.cumsum([(0, 0), *random.normal(0, 0.15 * side, (2, 2))], axis=0)
        thickness = int(random.integers(1, 6))
        cv2.polylines(mask, [limb.astype(np.int32)], False, 255, thickness, cv2.LINE_AA)
    return mask


def _repeated(image: Image, mask: Map, side: int, random: Generator) -> tuple[Image, Map]:
    """Rows of the object, or of discs, on a plain ground. Unlike a texture's, they lie apart."""
    if random.random() < 0.5:
        image = _background(image, np.zeros_like(mask), side, random, stretch=True)
        radius = int(random.uniform(0.28, 0.48) * side)
        mask = cv2.circle(np.zeros_like(mask), (side // 2,) * 2, radius, 255, -1)
    rows = int(random.integers(1, 7))
    counts = rows, max(rows + int(random.integers(-1, 3)), 1), 1
    whole = np.tile(np.dstack([image, mask]), counts)
    tiled = cv2.resize(whole, (side, side), interpolation=cv2.INTER_AREA)
    image, mask = tiled[..., :3].copy(), tiled[..., 3].copy()
    return _blend(image, _plain(side, random, unlike=image), mask), mask


def _blend(front: Image, back: Image, alpha: Array) -> Image:
    weight = alpha.astype(np.float32) / 255
    return cv2.blendLinear(front, back, weight, 1 - weight)


def _degrade(image: Image, random: Generator) -> Image:
    """Change what the camera could have changed: colour, sharpness and light."""
    if (colour := random.random()) < 0.4:
        saturation = 0 if colour < 0.07 else random.uniform(0.5, 1.4)
        mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
        image = cv2.transform(image, mixing * random.uniform(0.8, 1.15))
    if random.random() < 0.06:
        few = (int(random.integers(48, 200)), int(random.integers(48, 200)))
        image = resize(cv2.resize(image, few, interpolation=cv2.INTER_AREA), image.shape)
    if random.random() < 0.35:
        shares = [share for share, *_ in _LIGHTS.values()]
        kind = str(random.choice(list(_LIGHTS), p=shares))
        _, low, high = _LIGHTS[kind]
        if kind == "gain":  # The ends of the range are the hard part, and the middle is common.
            level = low + (high - low) * random.beta(0.5, 0.5)
        else:
            level = low * (high / low) ** random.random()
        image = apply_light(image, Light(kind, level))
    return image
