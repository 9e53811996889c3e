"""Superpixels, and what methods measure on them.

Labels are uint16 (H, W) and number the regions 0..n-1, leaving none out.
"""

from saliency_tasks.superpixels.clustering import SuperpixelCount, slico, superpixels
from saliency_tasks.superpixels.graph import (
    adjacency,
    border_regions,
    colour_distances,
    geodesic_distances,
    pairwise_distances,
    widen,
)
from saliency_tasks.superpixels.regions import (
    paint,
    paint_map,
    region_areas,
    region_centroids,
    region_count,
    region_means,
    stretch,
)

__all__ = [
    "SuperpixelCount",
    "adjacency",
    "border_regions",
    "colour_distances",
    "geodesic_distances",
    "paint",
    "paint_map",
    "pairwise_distances",
    "region_areas",
    "region_centroids",
    "region_count",
    "region_means",
    "slico",
    "stretch",
    "superpixels",
    "widen",
]
