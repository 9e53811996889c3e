"""Small random changes to described regions, so that no example is seen the same way twice."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.methods.fused.regions import ROWS


def jitter(table: Array, random: np.random.Generator) -> None:
    """Change a `Regions.table` in place, as another camera or viewpoint might."""
    position, sides, colour = (table[ROWS[name]] for name in ("position", "sides", "colour"))
    if random.random() < 0.5:
        position[1] *= -1
        sides[[2, 3]] = sides[[3, 2]]
    position += random.uniform(-0.12, 0.12, (2, 1)) * (1 - position**2)

    contrast, saturation = np.exp(random.normal(0, (0.075, 0.15)))
    hue = random.normal(0, 0.2)
    cos, sin = saturation * np.cos(hue), saturation * np.sin(hue)
    colour[:] = np.array([[contrast, 0, 0], [0, cos, sin], [0, -sin, cos]]) @ colour
    colour += random.normal(0, (0.1, 0.15, 0.15))[:, None]
    table[ROWS["filters"]] += random.normal(0, 0.15)
