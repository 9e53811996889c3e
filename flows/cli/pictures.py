"""Commands that need no store and no cluster: `detect`, `score` and `methods`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from flows.cli.options import (
    DETECTED,
    AsJson,
    Breakdown,
    Device,
    Metrics,
    Resolution,
    Stretch,
    chosen_kinds,
    kinds_option,
    path_option,
    takes_style,
)
from flows.cli.printing import (
    DONE,
    FAILED,
    SOME_IMAGES_FAILED,
    print_json,
    print_outcome,
    print_table,
    printable,
)
from flows.errors import BadSettings
from saliency_tasks.registry import DEFAULT_METHOD, list_methods, method_parameters
from saliency_tasks.registry.text import as_text


@takes_style
def detect(
    images: Annotated[
        list[str], Argument(metavar="IMAGE...", help="Files, folders or URLs of files.")
    ],
    out: Annotated[
        str | None, path_option("The folder for the pictures. [default: one named KIND]")
    ] = None,
    method: Annotated[
        list[str] | None,
        Option("-m", "--method", metavar="METHOD", help=f"[default: {DEFAULT_METHOD}]"),
    ] = None,
    what: Annotated[list[str] | None, kinds_option(DETECTED)] = None,
    crop: Annotated[str | None, Option(metavar="RATIOS", help="Of crops, as 1:1,16:9.")] = None,
    resolution: Resolution = None,
    device: Device = None,
    **style: Any,
) -> int:
    """Write the maps, cut-outs, crops or thumbnails of files and folders, with no store."""
    from flows.commands.detect import detect_files

    if method and len(method) > 1:
        raise BadSettings("detect takes one method: for several, use `saliency run --save-maps`")
    implied = ["crops"] * bool(crop) + ["thumbnails"] * bool(style["size"])
    kinds = chosen_kinds(what, DETECTED) or implied or ["maps"]
    chosen = method[0] if method else DEFAULT_METHOD
    reasons = detect_files(
        images,
        out,
        chosen,
        kinds,
        {**style, "crop": crop},
        resolution=resolution,
        device=device or "auto",
        note=lambda text: print(printable(text), file=sys.stderr),
    )
    failed = {path: reason for path, reason in reasons.items() if reason}
    for path, reason in failed.items():
        print(printable(f"failed: {path}: {reason}"), file=sys.stderr)
    if len(failed) == len(reasons):
        return FAILED
    if not out:
        print(f"Wrote to {', '.join(f'{kind}/' for kind in kinds)}")
    return SOME_IMAGES_FAILED if failed else DONE


def score(
    maps: Annotated[list[str], Argument(metavar="MAPS...", help="A folder or zip per method.")],
    masks: Annotated[str, path_option("The folder or zip of masks.")],
    out: Annotated[str | None, path_option("Where to write the tables.")] = None,
    stretch: Stretch = None,
    metrics: Metrics = None,
    breakdown: Breakdown = None,
) -> int:
    """Score folders of anyone's maps."""
    from flows.commands.score import score_folders

    outcome = score_folders(
        maps,
        masks,
        out,
        stretch=stretch is not False,
        metrics=metrics or (),
        breakdown=bool(breakdown),
    )
    return print_outcome(*outcome)


def methods(
    name: Annotated[str | None, Argument(help="A method whose parameters to list.")] = None,
    as_json: AsJson = False,
) -> int:
    """List the methods, or one method's parameters."""
    try:
        listed = list_methods() if name is None else method_parameters(name)
    except ValueError as error:
        raise BadSettings(str(error)) from error
    listed = {key: "(required)" if value is ... else value for key, value in listed.items()}
    if as_json:
        print_json(listed)
    elif name is None:
        print_table(["method", "summary"], listed.items())
    elif listed:
        print_table(["parameter", "default"], ((key, as_text(listed[key])) for key in listed))
    else:
        print(f"{name} has no parameters.")
    return DONE
