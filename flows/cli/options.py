"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from flows.errors import BadSettings

if TYPE_CHECKING:
    from flows.settings import Job

Command = TypeVar("Command", bound=Callable[..., Any])

# Importing these from `saliency_tasks.pictures.style` would slow down `--help`.
DETECTED = ("maps", "masks", "cutouts", "crops", "thumbnails", "overlays")
EXPORTED = (*DETECTED, "relit", "boxes")


def path_option(text: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=text, metavar="PATH", **options)


def column_option(what: str) -> Any:
    return Option(metavar="NAME", help=f"A table's column of {what}.")


AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Run = Annotated[str, Argument(help="A run's output folder.", metavar="RUN")]
Methods = Annotated[
    list[str] | None,
    Option(
        "-m",
        "--method",
        metavar="METHOD",
        help="ocltp, ocltp:superpixels=50, net.onnx:as=Ours, mine.py:predict, maps:FOLDER... "
        "May be repeated.",
    ),
]
Light = Annotated[
    str | None, Option(metavar="LEVELS", help="Gains, as 0.5,1,1.5 or 0.1:2.0:0.1. [default: 1]")
]
Crop = Annotated[
    str | None, Option(metavar="RATIOS", help="Write boxes, and crops such as 1:1,16:9.")
]
Resolution = Annotated[
    str | None,
    Option(metavar="N|full", help="The long side that methods see. [default: 512; models: full]"),
]
Device = Annotated[
    str | None, Option(metavar="auto|cpu|cuda", help="Where networks run. [default: auto]")
]
Export = Annotated[
    list[str] | None,
    Option(metavar="KIND,...", help="Also write cutouts, crops, thumbnails, masks..."),
]
Prune = Annotated[
    bool | None,
    Option("--prune", help="Remove the pictures of images that have left the data set."),
]
Stretch = Annotated[
    bool | None,
    Option("--stretch/--no-stretch", help="Stretch each map to its full range before scoring it."),
]
Metrics = Annotated[
    str | None,
    Option(
        metavar="NAMES",
        help="The metrics of the main table, as s_measure,mae. "
        "dice, iou, boundary_iou, mba, boundary_f and hce are computed only if named.",
    ),
]
Breakdown = Annotated[
    bool | None,
    Option("--breakdown", help="Also score by number of objects, their place and brightness."),
]


def kinds_option(kinds: Sequence[str]) -> Any:
    text = f"{', '.join(kinds)}. May be repeated. [default: maps]"
    return Option("--what", "-w", metavar="KIND", help=text)


def chosen_kinds(given: Sequence[str] | None, kinds: Sequence[str]) -> list[str]:
    chosen = list(dict.fromkeys(kind.strip() for text in given or () for kind in text.split(",")))
    for kind in chosen:
        if kind not in kinds:
            raise BadSettings(f"unknown kind {kind!r}: use one of {', '.join(kinds)}")
    return chosen


def _style_options(
    *,
    size: Annotated[
        str | None, Option(metavar="WxH,...", help="Of thumbnails. [default: 400x400]")
    ] = None,
    picture_format: Annotated[
        str | None,
        Option(metavar="png|jpeg|webp|avif", help="[default: png for cut-outs, else jpeg]"),
    ] = None,
    quality: Annotated[
        int | None, Option(metavar="1..100", help="[default: 90, and 80 for AVIF]")
    ] = None,
    background: Annotated[
        str | None, Option(metavar="COLOUR", help="Behind cut-outs and as padding, as '#f5f5f5'.")
    ] = None,
    trim: Annotated[
        bool | None, Option("--trim/--no-trim", help="Trim cut-outs to the object.")
    ] = None,
    zoom: Annotated[
        bool | None, Option("--zoom/--no-zoom", help="Zoom crops and thumbnails to the object.")
    ] = None,
    pad: Annotated[
        bool | None, Option("--pad/--no-pad", help="Pad them where they would cut the object.")
    ] = None,
    margin: Annotated[
        float | None, Option(metavar="SHARE", help="For trim, zoom and pad. [default: 0.05]")
    ] = None,
) -> None:
    """Only its signature counts. The names are those of `saliency_tasks.pictures.style.Style`."""


STYLE_OPTIONS = inspect.signature(_style_options).parameters


def takes_style(command: Command) -> Command:
    """Give a command the options for how pictures look, in place of its `**style`."""
    *own, _ = inspect.signature(command).parameters.values()
    _declare(command, [*own, *STYLE_OPTIONS.values()])
    return command


def _declare(command: Any, parameters: Sequence[inspect.Parameter]) -> None:
    """Typer reads a command's options from these."""
    by_name = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    command.__signature__ = inspect.Signature(by_name)
    command.__annotations__ = {each.name: each.annotation for each in parameters}


@takes_style
def _job_options(
    source: Annotated[
        str,
        Argument(metavar="IMAGES|JOB.toml", help="A folder, zip, catalogue, shards or a job."),
    ],
    masks: Annotated[
        str | None, path_option("Masks, where they are not found by themselves.")
    ] = None,
    image_column: Annotated[str | None, column_option("images, or their paths")] = None,
    mask_column: Annotated[str | None, column_option("masks, or their paths")] = None,
    id_column: Annotated[str | None, column_option("ids, which then name the outputs")] = None,
    methods: Methods = None,
    light: Light = None,
    lighting: Annotated[
        list[str] | None,
        Option(metavar="KIND=LEVELS", help="Other light, such as gamma=0.5,2. May be repeated."),
    ] = None,
    out: Annotated[str | None, path_option("The output folder. [default: runs/<name>]")] = None,
    store: Annotated[str | None, path_option("The cache. [default: <out>/store]")] = None,
    data: Annotated[
        str | None, path_option("Where a job file's relative data paths start.")
    ] = None,
    save_maps: Annotated[
        bool | None, Option("--save-maps", help="Write the maps as PNG files.")
    ] = None,
    boxes: Annotated[bool | None, Option("--boxes", help="Write each object's box.")] = None,
    crop: Crop = None,
    export: Export = None,
    prune: Prune = None,
    limit: Annotated[int | None, Option(metavar="N", help="Only each data set's first N.")] = None,
    resolution: Resolution = None,
    device: Device = None,
    stretch: Stretch = None,
    metrics: Metrics = None,
    breakdown: Breakdown = None,
    keep: Annotated[
        str | None, Option(metavar="scores|stages|pixels", help="What to store. [default: stages]")
    ] = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="Local workers. [default: what cores and memory allow]"),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A running Dask cluster.")
    ] = None,
    tls_ca: Annotated[str | None, path_option("The cluster's certificate authority.")] = None,
    tls_cert: Annotated[str | None, path_option("This client's certificate.")] = None,
    tls_key: Annotated[str | None, path_option("This client's key.")] = None,
    dashboard: Annotated[
        bool | None, Option("--dashboard", help="Serve the cluster's dashboard on loopback.")
    ] = None,
    deadline: Annotated[
        float | None, Option(metavar="SECONDS", help="For one stage of one image. [default: 120]")
    ] = None,
    **style: Any,
) -> None:
    """Only its signature counts. Most names are a job's keys."""


def _job_from(source: str, **options: Any) -> "Job":
    """Options that are left out are None, and leave a job file's settings as they are."""
    from flows.settings import make_job

    lighting: dict[str, list[str]] = {}
    for text in options.pop("lighting", None) or ():
        kind, _, levels = text.partition("=")
        if not levels:
            raise BadSettings(f"--lighting {kind}: give a kind and its levels, as gamma=0.5,2")
        lighting.setdefault(kind.strip(), []).extend(levels.split(","))
    tls = {key: path for key in ("ca", "cert", "key") if (path := options.pop(f"tls_{key}"))}
    return make_job(source, lighting=lighting or None, tls=tls or None, **options)


def takes_job(
    *, without: tuple[str, ...] = ()
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Give a command the options of a job in place of its first parameter."""
    every = inspect.signature(_job_options).parameters
    shared = {name: parameter for name, parameter in every.items() if name not in without}

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(command)
        def with_job(**options: Any) -> int:
            job = _job_from(**{name: options.pop(name) for name in shared})
            return command(job, **options)

        _, *own = inspect.signature(command).parameters.values()
        _declare(with_job, [*shared.values(), *own])
        return with_job

    return decorate
