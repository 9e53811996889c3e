"""Commands that take a job: `demo`, `run`, `plan`, `fit` and `serve`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from flows.cli.options import (
    STYLE_OPTIONS,
    AsJson,
    Crop,
    Export,
    path_option,
    takes_job,
    takes_style,
)
from flows.cli.printing import DONE, in_units, print_json, print_outcome, print_table
from saliency_tasks.registry import DEFAULT_METHOD

if TYPE_CHECKING:
    from flows.results.result import Result
    from flows.settings import Job


def demo(out: Annotated[str, path_option("The output folder.")] = "runs/demo") -> int:
    """Run the whole pipeline on built-in pictures, ending in a report."""
    from flows.commands.demo import CAUTION, demo_job
    from flows.commands.run import run as run_job

    status = _print_result(run_job(demo_job(out)))
    print(CAUTION)
    return status


@takes_job()
def run(job: "Job") -> int:
    """Compute maps and scores, reusing whatever the store holds."""
    from flows.clusters.tuning import return_freed_memory
    from flows.commands.run import run as run_job

    return_freed_memory()
    return _print_result(run_job(job))


@takes_job()
def plan(job: "Job", as_json: AsJson = False) -> int:
    """Say what a run would compute, and why. Nothing is written."""
    from flows.commands.console import ConsoleProgress
    from flows.commands.plan import describe_plan

    described = describe_plan(job, [ConsoleProgress()])
    if as_json:
        print_json(described)
        return DONE
    print(f"Images: {described['images']:,}. Lights: {described['lights']}.")
    if described["failed"]:
        print(f"{described['failed']:,} of the images will fail.")
    if not described["stages"]:
        print("Nothing to compute: the store has it all.")
        return DONE
    rows = [
        (_title(row), row["compute"], row["reuse"], in_units(row["bytes"]), row["why"])
        for row in described["stages"]
    ]
    print_table(["stage", "compute", "reuse", "stores about", "why"], rows)
    print(f"The store would grow by about {in_units(described['bytes'])}.")
    return DONE


@takes_job(
    without=(
        "methods",
        "light",
        "lighting",
        "resolution",
        "breakdown",
        "save_maps",
        "boxes",
        "crop",
        "keep",
        "prune",
        "export",
        *STYLE_OPTIONS,
    )
)
def fit(
    job: "Job",
    method: Annotated[
        str, Option("-m", "--method", metavar="METHOD", help="neural, neural-large or fused.")
    ] = DEFAULT_METHOD,
    seed: Annotated[int, Option(min=0, help="For the training and the validation split.")] = 0,
    epochs: Annotated[int | None, Option(min=1, help="Passes over the training images.")] = None,
    from_backbone: Annotated[
        bool, Option("--from-backbone", help="Train as the shipped weights were, not from them.")
    ] = False,
) -> int:
    """Train a method on your images and masks. A tenth of them is held out, and scored."""
    from flows.commands.fit import fit as fit_weights

    weights, validation = fit_weights(
        job, method, seed=seed, epochs=epochs, from_backbone=from_backbone
    )
    status = _print_result(validation)
    print(f"Use the weights with: -m {weights}")
    return status


def _title(row: Mapping[str, Any]) -> str:
    return row["stage"] + ("" if row["method"] in (None, row["stage"]) else f" ({row['method']})")


def _print_result(result: "Result") -> int:
    from flows.commands.failures import failures_by_cause

    details = result.details
    status = print_outcome(details, failures_by_cause(result.out))
    print(f"{_work(details)} ({details['seconds']:.1f} s).")
    for kind in result.job.exported:
        print(f"Exported: {result.out.url}/exports/{kind}")
    if result.job.has_boxes:
        print(f"Boxes and confidence: {result.out.url}/boxes.parquet")
    if result.job.save_maps:
        print(f"Maps: {result.out.url}/maps")
    elif not (details["scores"] or result.job.has_boxes or result.job.exported):
        print("The maps are in the store. For PNG files, run again with --save-maps.")
    print(f"Report: {result.out.url}/report.html")
    return status


def _work(details: Mapping[str, Any]) -> str:
    if not details["computed"]:
        return "Computed nothing, since the store had it all"
    map_stages = {method["stage"] for method in details["methods"]}

    def counted(counts: Mapping[str, int]) -> str:
        maps = sum(counts.get(name, 0) for name in map_stages)
        scores = f" and {counts.get('evaluate', 0):,} scores" if details["scores"] else ""
        return f"{maps:,} maps{scores}"

    reused = f", reused {counted(details['reused'])}" if details["reused"] else ""
    return f"Computed {counted(details['computed'])}{reused}"


@takes_style
def serve(
    job_file: Annotated[str, Argument(metavar="JOB.toml", help="Each run reads it anew.")],
    cron: Annotated[str, Option(metavar="SCHEDULE", help="Such as '0 2 * * *', for 02:00 daily.")],
    timezone: Annotated[str, Option(metavar="ZONE", help="Such as Europe/Paris.")] = "UTC",
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="For the UI. [default: 4200, or a free one]"),
    ] = None,
    state: Annotated[
        str | None, path_option("For Prefect's database. [default: in ~/.local/state/saliency]")
    ] = None,
    export: Export = None,
    crop: Crop = None,
    **style: Any,
) -> None:
    """Run a job on a schedule, with a Prefect server of its own unless your settings name one."""
    from flows.commands.console import ConsoleProgress
    from flows.commands.serve import serve

    given = {"export": export, "crop": crop, **style}
    serve(
        job_file,
        cron=cron,
        timezone=timezone,
        port=port,
        state=state,
        progress=ConsoleProgress(),
        overrides={key: value for key, value in given.items() if value is not None},
    )
