"""Scoring folders of ready maps against a folder of masks."""

import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from flows.clusters.choice import workers_here
from flows.commands.console import ConsoleProgress
from flows.commands.failures import failures_by_cause
from flows.engine.engine import Engine
from flows.engine.partition import Kit
from flows.engine.progress import Listeners
from flows.engine.scanning import MOST_IMAGES, Scan
from flows.engine.watchdog import DEADLINE
from flows.errors import BadSettings
from flows.graph.extras import extras_of
from flows.graph.methods import Method
from flows.graph.stages import boxes_of, ready_maps, scores_of
from flows.results.inventory import Inventory
from flows.results.layout import IMAGES_FILE, SCORING_FILES
from flows.results.scored_runs import checked_metrics
from flows.results.scores import Scores
from flows.results.summary import summarise, write_summary
from flows.settings.ready_maps import names_of
from storage.cache import Store
from storage.datasets import Source
from storage.folder import Folder
from storage.folder.redaction import without_secrets
from storage.outputs import Outputs, exists


def score_folders(
    maps: Sequence[str],
    masks: str,
    out: str | None,
    *,
    stretch: bool,
    metrics: str | Iterable[str] = (),
    breakdown: bool = False,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The summary, and the failures by cause. Every mask needs a map from every folder."""
    started, progress = time.time(), Listeners([ConsoleProgress()])
    metrics = checked_metrics(metrics)
    folders = list(dict.fromkeys(Folder(folder).url for folder in maps))
    names = names_of(folders, [Source(None, masks).name])
    source = Source(None, masks, dict(zip(names, folders, strict=True)))
    scan = Scan({source.name: source}, progress.note, variants=len(source.maps))
    methods = []
    for name in source.maps:
        scores = scores_of(saliency := ready_maps(name), stretch=stretch, has_images=False)
        extras = extras_of(scores, metrics, breakdown=breakdown)
        methods.append(Method(name, saliency, scores, boxes_of(saliency, ()), np.arange(1), extras))
    count = len(scan.only_partition.samples) if scan.only_partition else MOST_IMAGES
    workers = workers_here(count * len(methods), seconds_each=0.001)
    with TemporaryDirectory() as scratch, closing(workers):
        tables = Folder(out or scratch)
        if exists(tables, IMAGES_FILE):
            raise BadSettings(f"{tables.url} holds a job's results: use another --out")
        (outputs := Outputs(tables)).check(SCORING_FILES)
        engine = Engine(Kit(Store(scratch), deadline=DEADLINE), workers, progress=progress)
        images, scored = scan.divide(engine, Folder(scratch) / "listings"), Scores(methods)
        with outputs.together() as draft:
            sums = engine.run(images, [scored, Inventory()], draft, title="Scoring")
            details = summarise(sums, scan, scored, engine.kit.lights, draft)
            shown = {name: without_secrets(folder) for name, folder in source.maps.items()}
            details["folders"] = {"masks": without_secrets(Folder(masks).url), "maps": shown}
            details["metrics"] = metrics
            write_summary(draft, details, started)
        return details, failures_by_cause(tables)
