"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from flows.errors import BadSettings

if TYPE_CHECKING:
    from flows.settings import Job


def path_option(text: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=text, metavar="PATH", **options)


AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Run = Annotated[str, Argument(help="A run's output folder.", metavar="RUN")]
Methods = Annotated[
    list[str] | None,
    Option(
        "-m",
        "--method",
        metavar="METHOD",
        help="ocltp, ocltp:superpixels=50, mine.py:predict, maps:FOLDER... May be repeated.",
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
Prune = Annotated[
    bool, Option("--prune", help="Remove the pictures of images that have left the data set.")
]
Stretch = Annotated[
    bool | None,
    Option("--stretch/--no-stretch", help="Stretch each map to its full range before scoring it."),
]


def job_from_options(
    source: Annotated[
        str,
        Argument(metavar="IMAGES|JOB.toml", help="A folder, zip, manifest or URL, or a job file."),
    ],
    masks: Annotated[
        str | None, path_option("Masks, where they are not found by themselves.")
    ] = None,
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
    save_maps: Annotated[bool, Option("--save-maps", help="Write the maps as PNG files.")] = False,
    boxes: Annotated[bool, Option("--boxes", help="Write each salient object's box.")] = False,
    crop: Crop = None,
    prune: Prune = False,
    limit: Annotated[int | None, Option(metavar="N", help="Only each data set's first N.")] = None,
    resolution: Resolution = None,
    device: Device = None,
    stretch: Stretch = None,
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
        bool, Option("--dashboard", help="Serve the cluster's dashboard on loopback.")
    ] = False,
    deadline: Annotated[
        float | None, Option(metavar="SECONDS", help="For one stage of one image. [default: 120]")
    ] = None,
) -> "Job":
    """Options that are left out leave a job file's settings as they are."""
    from flows.settings import make_job

    kinds: dict[str, list[str]] = {}
    for kind, _, levels in (text.partition("=") for text in lighting or ()):
        if not levels:
            raise BadSettings(f"--lighting {kind}: give a kind and its levels, as gamma=0.5,2")
        kinds.setdefault(kind.strip(), []).extend(levels.split(","))
    tls = {"ca": tls_ca, "cert": tls_cert, "key": tls_key}
    return make_job(
        source,
        data=data,
        masks=masks,
        methods=methods or None,
        light=light,
        lighting=kinds or None,
        out=out,
        store=store,
        save_maps=save_maps or None,
        boxes=boxes or None,
        crop=crop,
        prune=prune or None,
        limit=limit,
        resolution=resolution,
        device=device,
        stretch=stretch,
        keep=keep,
        workers=workers,
        scheduler=scheduler,
        tls={key: path for key, path in tls.items() if path} or None,
        dashboard=dashboard or None,
        deadline=deadline,
    )


def takes_job(
    *, without: tuple[str, ...] = ()
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Give a command the options of `job_from_options` in place of its first parameter."""
    every = inspect.signature(job_from_options).parameters
    shared = {name: parameter for name, parameter in every.items() if name not in without}

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(command)
        def with_job(**options: Any) -> int:
            job = job_from_options(**{name: options.pop(name) for name in shared})
            return command(job, **options)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [*shared.values(), *own]
        with_job.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_job.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_job

    return decorate
