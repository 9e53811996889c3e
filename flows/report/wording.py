"""What metrics and lights are called, in the page and in the paper alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from flows.results.subsets import titled
from saliency_tasks.lighting import Light
from saliency_tasks.metrics import EXTRA_METRICS, METRICS


class Metric(NamedTuple):
    label: str
    meaning: str
    symbol: str = ""  # in LaTeX, where papers have one
    sign: int = 1  # -1 where lower is better
    decimals: int = 3

    def text(self, value: float) -> str:
        return f"{value:.{self.decimals}f}"

    @property
    def heading(self) -> str:
        return f"{self.label} {'↑' if self.sign > 0 else '↓'}"

    @property
    def latex(self) -> str:
        arrow = "uparrow" if self.sign > 0 else "downarrow"
        return rf"{self.symbol or self.label}$\{arrow}$"


SHOWN = {
    "max_f": Metric(
        "max F", "The mean of the images' F curves, at its best threshold.", r"$F_\beta^{\max}$"
    ),
    "pooled_f": Metric("pooled F", "F of the mean precision and recall, at its best threshold."),
    "best_f": Metric("best F", "F with each image at its own best threshold."),
    "adaptive_f": Metric("adapt. F", "F at twice the mean of each map.", r"$F_\beta^\mathrm{adp}$"),
    "weighted_f": Metric(
        "weighted F", "F with each error weighted by its place. No threshold.", r"$F_\beta^w$"
    ),
    "s_measure": Metric(
        "S-measure", "Structural likeness of map and mask, by object and region.", r"$S_\alpha$"
    ),
    "max_e": Metric(
        "max E",
        "The mean of the images' E-measure curves, at its best threshold.",
        r"$E_\phi^{\max}$",
    ),
    "mae": Metric("MAE", "The mean absolute difference of map and mask. Lower is better.", sign=-1),
}
METRIC_WORDS = SHOWN | {
    "mean_f": Metric("mean F", "F, averaged over all thresholds.", r"$F_\beta^\mathrm{mean}$"),
    "mean_e": Metric("mean E", "E, averaged over all thresholds.", r"$E_\phi^\mathrm{mean}$"),
    "adaptive_e": Metric("adapt. E", "E at twice the mean of each map.", r"$E_\phi^\mathrm{adp}$"),
    "adaptive_precision": Metric("adapt. P", "Precision at twice the mean of each map."),
    "adaptive_recall": Metric("adapt. R", "Recall at twice the mean of each map."),
    "adaptive_iou": Metric("adapt. IoU", "IoU at twice the mean of each map."),
    "best_precision": Metric("best P", "Precision at the threshold of each image's best F."),
    "auc": Metric("AUC", "The area under the ROC curve."),
    "mae_std": Metric("MAE s.d.", "The standard deviation of MAE over the images.", sign=-1),
    "dice": Metric("Dice", "The Dice coefficient of the map cut at one half."),
    "iou": Metric("IoU", "Intersection over union of the map cut at one half."),
    "boundary_iou": Metric("boundary IoU", "IoU of rims 2% of the diagonal deep.", "BIoU"),
    "mba": Metric("mBA", "The share of right pixels near the outline, at five distances."),
    "boundary_f": Metric("boundary F", "F of the outlines, to within 3 pixels.", r"$F_\beta^b$"),
    "hce": Metric("HCE", "About how many clicks would mend the map. Lower is better.", "", -1, 1),
}
MAIN = ["s_measure", "max_f", "weighted_f", "max_e", "mae"]  # in the main table, by default
COMPARED = ["s_measure", "weighted_f", "mae"]  # shown as paired differences and as spreads
RANKING = COMPARED[0]  # by which the gallery's images are chosen
MOST_NAMES = 3  # of data sets, in a title


class Trait(NamedTuple):
    label: str
    meaning: str
    bounds: tuple[float, ...]  # with which the second and each later group begins
    groups: tuple[str, ...]


TRAITS = {
    "object_size": Trait(
        "Object size",
        "its share of the image",
        (1e-12, 0.05, 0.15, 0.3),
        ("empty", "<5%", "5-15%", "15-30%", "30%+"),
    ),
    "object_count": Trait("Objects", "the mask's separate parts", (1, 2, 3), ("0", "1", "2", "3+")),
    "centre_distance": Trait(
        "Distance from centre",
        "of the mask's centroid, a corner being 1",
        (0.1, 0.2, 0.35),
        ("<.1", ".1-.2", ".2-.35", ".35+"),
    ),
    "brightness": Trait(
        "Brightness",
        "the image's mean luma, white being 1",
        (0.3, 0.45, 0.6),
        ("<.3", ".3-.45", ".45-.6", ".6+"),
    ),
}


def shown_with(asked: Sequence[str]) -> dict[str, Metric]:
    return {name: METRIC_WORDS[name] for name in (*SHOWN, *asked)}


def per_image_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if name in (*METRICS, *EXTRA_METRICS)]


def traits_note(names: Iterable[str]) -> str:
    return " ".join(f"{TRAITS[name].label}: {TRAITS[name].meaning}." for name in names)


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
