"""Commands on earlier runs and their store: `status`, `failures`, `report`, `export` and more."""

import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from flows.cli.options import (
    EXPORTED,
    AsJson,
    Breakdown,
    Crop,
    Metrics,
    Prune,
    Run,
    chosen_kinds,
    kinds_option,
    path_option,
    takes_style,
)
from flows.cli.printing import (
    DONE,
    SOME_IMAGES_FAILED,
    in_units,
    print_json,
    print_table,
    printable,
)

Place = Annotated[
    str | None, Argument(metavar="[RUN|STORE|JOB.toml]", help="Anything that leads to a store.")
]
StoreOption = Annotated[str | None, path_option("The store.", "--store")]


class Layout(StrEnum):
    folders = "folders"
    webdataset = "webdataset"
    parquet = "parquet"
    zarr = "zarr"


def status(place: Place = None, store: StoreOption = None, as_json: AsJson = False) -> int:
    """Show a store's runs, and what it holds."""
    from flows.commands.status import describe_store, find_store

    described = describe_store(find_store(store or place))
    if as_json:
        print_json(described)
        return DONE
    print(f"Store {described['store']}: {in_units(described['bytes'])}\n")
    columns = ["started", "state", "images", "failed", "out", "error"]
    print_table(columns, ([run.get(key, "") for key in columns] for run in described["runs"][-20:]))
    print()
    rows = [
        (row["stage"], row["recipe"], row["results"], row["packs"], in_units(row["bytes"]))
        for row in described["stages"]
    ]
    print_table(["stage", "recipe", "results", "packs", "size"], rows)
    return DONE


def failures(run: Run, as_json: AsJson = False) -> int:
    """List a run's failed images by cause. Running the job again retries only those."""
    from flows.commands.failures import failures_by_cause
    from flows.results.layout import FAILURES_FILE, STOPPED
    from storage.folder import Folder
    from storage.outputs import exists

    folder = Folder(run)
    gave_up = exists(folder / STOPPED, FAILURES_FILE)
    causes = failures_by_cause(folder / STOPPED if gave_up else folder)
    if as_json:
        print_json(causes)
        return DONE
    for cause in causes:
        print(
            printable(f"{cause['count']:,} in {cause['stage']}: {cause['examples'][0]['reason']}")
        )
        for example in cause["examples"]:
            print(printable(f"    {example['path']}"))
    if not causes:
        print("No image failed.")
    return DONE


def report(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Output folders of `run` or `score`.")
    ],
    metrics: Metrics = None,
    methods: Annotated[
        list[str] | None,
        Option("-m", "--method", metavar="NAME", help="A row. May be repeated. [default: all]"),
    ] = None,
    images: Annotated[
        list[str] | None,
        Option(
            "-i",
            "--image",
            metavar="NAME",
            help="A row of the figure. May be repeated. [default: where methods differ most]",
        ),
    ] = None,
    breakdown: Breakdown = None,
    out: Annotated[str | None, path_option("Where paper/ goes. [default: the first RUN]")] = None,
) -> int:
    """Write reports again, with the main table, comparison figure and charts of a paper."""
    from flows.commands.report import report_runs

    pages, paper, kept = report_runs(
        *runs,
        metrics=metrics or (),
        methods=methods or (),
        images=images or (),
        breakdown=bool(breakdown),
        out=out,
    )
    for page in pages:
        print(f"Report: {page}")
    for name in kept:
        note = f"Kept paper/{name}, which someone else has written. Move it away to renew it."
        print(printable(note), file=sys.stderr)
    if paper:
        print(f"Tables and charts: {paper}")
    return DONE


def compare(
    before: Annotated[
        str, Argument(metavar="BEFORE", help="An output folder of `run` or `score`.")
    ],
    after: Annotated[str, Argument(metavar="AFTER", help="Another.")],
    metrics: Annotated[
        str | None,
        Option(metavar="NAMES", help="The first ranks images. [default: s_measure,weighted_f,mae]"),
    ] = None,
    top: Annotated[int, Option(min=0, metavar="N", help="Images to list each way.")] = 5,
    as_json: AsJson = False,
) -> int:
    """Give the paired differences of two runs, and the images that changed most."""
    from flows.commands.compare import compare_runs

    compared = compare_runs(before, after, metrics=metrics or (), top=top)
    if as_json:
        print_json(compared)
        return DONE
    unchanged = defaultdict(list)
    for pair in compared["pairs"]:
        has_same_images = pair["before"]["scored"] == pair["after"]["scored"] == pair["n"]
        if pair["changed"] or not has_same_images:
            _print_pair(pair, compared["metrics"][0])
        else:
            unchanged[_both(pair, "method"), _both(pair, "dataset")].append(_both(pair, "light"))
    for (method, dataset), lights in unchanged.items():
        print(f"{method} on {dataset} at light {', '.join(lights)}: no score has changed")
    for note in compared["notes"]:
        print(printable(note), file=sys.stderr)
    return DONE


def _both(pair: Mapping[str, Any], key: str) -> str:
    before, after = printable(pair["before"][key]), printable(pair["after"][key])
    return before if before == after else f"{before} -> {after}"


def _print_pair(pair: Mapping[str, Any], ranking: str) -> None:
    print(
        f"{_both(pair, 'method')} on {_both(pair, 'dataset')} at light {_both(pair, 'light')}: "
        f"{pair['n']:,} images paired, of {_both(pair, 'scored')} scored"
    )
    rows = []
    for name, gap in pair["differences"].items():
        interval = "" if gap["low"] is None else f"{gap['low']:+.4f} to {gap['high']:+.4f}"
        rows.append([name, *_change(gap), interval, gap["verdict"] or ""])
    print_table(["metric", "before", "after", "change", "95% interval", ""], rows)
    for kind in ("gains", "losses"):
        if rows := [[image["image"], *_change(image)] for image in pair[kind]]:
            print_table([f"largest {kind} in {ranking}", "before", "after", "change"], rows)
    print()


def _change(row: Mapping[str, Any]) -> list[str]:
    return [f"{row['before']:.4f}", f"{row['after']:.4f}", f"{row['after'] - row['before']:+.4f}"]


@takes_style
def export(
    run: Run,
    what: Annotated[list[str] | None, kinds_option(EXPORTED)] = None,
    layout: Annotated[
        Layout, Option("--format", help="Files, shards or one array.")
    ] = Layout.folders,
    out: Annotated[str | None, path_option("[default: RUN/exports]")] = None,
    methods: Annotated[
        list[str] | None,
        Option("-m", "--method", metavar="NAME", help="May be repeated. [default: all]"),
    ] = None,
    light: Annotated[
        str | None, Option(metavar="LEVELS", help="As 0.5,1 or gamma-2. [default: all]")
    ] = None,
    crop: Crop = None,
    prune: Prune = None,
    **style: Any,
) -> int:
    """Write a run's results as pictures, shards or boxes."""
    from flows.commands.export import export_run

    if what:
        kinds = chosen_kinds(what, EXPORTED)
    elif layout is Layout.zarr or not (style["size"] or crop):
        kinds = ["maps"]
    else:  # a crop alone asks for its boxes
        kinds = ["thumbnails"] if style["size"] else []
    folder, failed = export_run(
        run,
        kinds,
        layout=layout.value,
        out=out,
        methods=methods,
        light=light,
        crop=crop,
        pruning=bool(prune),
        style=style,
    )
    print(f"Exported to {folder.url}")
    if failed:
        print(f"{failed:,} images are missing from it: see `saliency failures {folder.url}`")
    return SOME_IMAGES_FAILED if failed else DONE


def gc(
    place: Place = None,
    store: StoreOption = None,
    keep: Annotated[int, Option(min=1, help="Finished runs to keep for each output folder.")] = 1,
    older_than: Annotated[
        float | None, Option(min=0, metavar="DAYS", help="Also forget all runs older than this.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> int:
    """Drop what no kept run needs, and merge small packs."""
    from flows.commands.status import find_store
    from storage.cache.garbage import collect_garbage

    now = time.time()
    since = 0 if older_than is None else now - older_than * 86400
    done = collect_garbage(
        find_store(store or place), now=now, keep=keep, since=since, dry_run=dry_run
    )
    if as_json:
        print_json({"dry_run": dry_run, **asdict(done)})
        return DONE
    print(
        f"{'Would drop' if dry_run else 'Dropped'} {done.rows_dropped:,} results and "
        f"{done.runs_forgotten:,} old runs: about {in_units(done.bytes_freed)} of "
        f"{in_units(done.bytes_before)}. {'Would merge' if dry_run else 'Merged'} "
        f"{done.packs_merged:,} packs, and {'keep' if dry_run else 'kept'} {done.runs_kept:,} runs."
    )
    return DONE
