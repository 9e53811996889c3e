"""What metrics and lights are called, in the page and in the paper alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from flows.results.subsets import titled
from saliency_tasks.lighting import Light
from saliency_tasks.metrics import METRICS


class Metric(NamedTuple):
    label: str
    meaning: str
    sign: int = 1  # -1 where lower is better


SHOWN = {
    "max_f": Metric("max F", "The mean of the images' F curves, at its best threshold."),
    "pooled_f": Metric("pooled F", "F of the mean precision and recall, at its best threshold."),
    "best_f": Metric("best F", "F with each image at its own best threshold."),
    "adaptive_f": Metric("adapt. F", "F at twice the mean of each map."),
    "weighted_f": Metric("weighted F", "F with each error weighted by its place. No threshold."),
    "s_measure": Metric("S-measure", "Structural likeness of map and mask, by object and region."),
    "max_e": Metric("max E", "The mean of the images' E-measure curves, at its best threshold."),
    "mae": Metric("MAE", "The mean absolute difference of map and mask. Lower is better.", -1),
}
PER_IMAGE = [name for name in SHOWN if name in METRICS]
COMPARED = ["s_measure", "weighted_f", "mae"]  # shown as paired differences and as spreads
RANKING = COMPARED[0]  # by which the gallery's images are chosen
MOST_NAMES = 3  # of data sets, in a title


def light_name(light: Light) -> str:
    return f"{light.kind} {light.level:g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def title_of(datasets: Sequence[Mapping[str, Any]]) -> str:
    """For the `datasets` of a summary."""
    if len(datasets) <= MOST_NAMES:
        return ", ".join(titled(dataset["name"], dataset["subset"]) for dataset in datasets)
    has_subsets = any(dataset["subset"] for dataset in datasets)
    return titled(counted(len(datasets), "data set"), "not all of their images" * has_subsets)


def shortened(name: str, length: int = 24) -> str:
    """Drops the middle of a long name, since variants of a method differ at the end."""
    if len(name) <= length:
        return name
    return f"{name[: length // 2 - 1]}…{name[-(length // 2) :]}"
