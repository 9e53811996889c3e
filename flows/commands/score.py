"""Scoring folders of ready maps against a folder of masks."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from flows.clusters.choice import workers_here
from flows.commands.console import ConsoleProgress
from flows.commands.failures import failures_by_cause
from flows.engine.engine import Engine
from flows.engine.failures import Failures
from flows.engine.planner import Target
from flows.engine.progress import Listeners
from flows.engine.samples import Files, Samples
from flows.engine.scanning import add_ready_maps
from flows.errors import BadSettings
from flows.graph.methods import Method
from flows.graph.sources import MASK_FILE
from flows.graph.stages import MASK, boxes_of, ready_maps, scores_of
from flows.results.inventory import write_failures
from flows.results.layout import IMAGES_FILE, SCORING_FILES
from flows.results.scores import write_scores
from flows.results.summary import summarise, write_summary
from flows.settings.job import telling_path
from saliency_tasks.lighting import Light
from storage.cache import Store
from storage.datasets import Source
from storage.folder import Folder
from storage.folder.locations import without_query
from storage.folder.redaction import without_secrets
from storage.outputs import Outputs, exists


def score_folders(
    maps: Sequence[str], masks: str, out: str | None, *, stretch: bool
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The summary, and the failures by cause. Every mask needs a map from every folder."""
    started = time.time()
    dataset = (source := Source(None, masks, _named(maps))).scan()
    listed = dataset.table
    files = {MASK_FILE.name: Files(listed["mask"], listed["mask_stamp"], MASK.name)}
    datasets = np.zeros(len(listed), np.int16)
    samples = Samples(listed["name"], [source.name], datasets, files)
    failures, methods, console = Failures(), [], ConsoleProgress()
    for note in dataset.findings.notes():
        console.note(note)
    for name in source.maps:
        add_ready_maps(samples, failures, name, listed)
        saliency = ready_maps(name)
        scores = scores_of(saliency, stretch=stretch, has_images=False)
        methods.append(Method(name, saliency, scores, boxes_of(saliency, ()), np.arange(1)))
    workers = workers_here(len(samples) * len(methods), seconds_each=0.001)
    with TemporaryDirectory() as scratch, closing(workers):
        tables = Folder(out or scratch)
        if exists(tables, IMAGES_FILE):
            raise BadSettings(f"{tables.url} holds a job's results: use another --out")
        (outputs := Outputs(tables)).check(SCORING_FILES)
        engine = Engine(Store(scratch), samples, [Light()], workers, failures=failures)
        engine.identify()
        engine.progress = Listeners([console])
        engine.produce([Target(m.scores, engine.variants()) for m in methods], "Scoring")
        with outputs.together() as draft:
            groups = write_scores(engine, methods, draft)
            write_failures(samples, failures, draft)
            details = summarise(engine, methods, groups, time.time() - started)
            write_summary(draft, details)
        return details, failures_by_cause(tables)


def _named(folders: Sequence[str]) -> dict[str, str]:
    """Each by its last name or, for `a/ECSSD` and `b/ECSSD`, by the last in which they differ."""
    urls = [Folder(folder).url for folder in folders]
    parts = {url: telling_path(without_query(url)).split("/") for url in urls}
    for depth in range(1, min(map(len, parts.values()))):
        if max(Counter(names[-depth] for names in parts.values()).values()) == 1:
            return {names[-depth]: url for url, names in parts.items()}
    return {without_secrets(url).strip("/").replace("/", "-"): url for url in parts}
