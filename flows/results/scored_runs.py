"""The output of `run` and that of `score` alike, for setting several side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from flows.clusters.choice import workers_here
from flows.engine.engine import Engine
from flows.errors import BadSettings, RunFailed
from flows.graph.sources import IMAGE_FILE, MASK_FILE
from flows.graph.stages import load_image, load_mask
from flows.results.inventory import Inventory
from flows.results.layout import FAILURES_FILE, JOB_FILE, SCORES_FILE
from flows.results.result import Result, open_run
from flows.results.scores import Scores
from flows.results.summary import read_summary
from flows.settings.ready_maps import names_of
from saliency_tasks.arrays import Array
from saliency_tasks.lighting import Light
from saliency_tasks.metrics.extras import extras_among, metric_names
from storage.datasets import Source
from storage.decoding import decode_image, decode_map, decode_mask
from storage.errors import BadInput
from storage.folder import Folder
from storage.folder.inputs import read_input
from storage.outputs import exists, read_parquet

if TYPE_CHECKING:
    from pandas import DataFrame

ABOUT = ["dataset", "image", "method", "light", "light_kind"]
_DECODERS: dict[str, Callable[[bytes], Array]] = {
    IMAGE_FILE.name: decode_image,
    MASK_FILE.name: decode_mask,
}


def checked_metrics(given: str | Iterable[str]) -> list[str]:
    try:
        return metric_names(given)
    except ValueError as error:
        raise BadSettings(str(error)) from None


class ScoredRun:
    """An output folder of `score`, or, with `result`, of `run`.

    Attributes:
        name: Tells it from the others.
        metrics: Those that it was asked for.
        light: Normal light, or its first if it has no other.
    """

    def __init__(self, run: Result | Folder, name: str = "") -> None:
        self.name, self.result = name, run if isinstance(run, Result) else None
        if isinstance(run, Result):
            self.out, self.details, self.metrics = run.out, run.details, run.job.metrics
            self.light = run.job.lights[run.light_number(None)]
        else:
            self.out, self.details = run, read_summary(run)
            self.metrics, self.light = self.details.get("metrics", []), Light()
        self._listing = cache(_listing)

    def measuring(self, metrics: Sequence[str], *, breakdown: bool = False) -> "ScoredRun":
        """With these too. A run's stored maps give what it lacks, and its tables stay."""
        lacking = [name for name in extras_among(metrics) if name not in self.metrics]
        if not self.result:
            if lacking:
                raise BadSettings(
                    f"{self.out.url} has no {lacking[0]}: score it again with "
                    f"--metrics {','.join(metrics)}"
                )
            return self
        job = self.result.job
        if not (self.details["scores"] and (lacking or breakdown > job.breakdown)):
            return self
        return ScoredRun(_Remeasured(self.result, lacking, breakdown), self.name)

    def per_image(self, metrics: Sequence[str]) -> "DataFrame":
        """`ABOUT`, the metrics, and a `key` by which `a.jpg` of a run meets `a.png` of `score`."""
        if self.result:
            with self.result.open_table(SCORES_FILE) as file:
                table = file.read([*ABOUT, *metrics]).to_pandas()
        else:
            table = read_parquet(self.out, SCORES_FILE, [*ABOUT, *metrics]).to_pandas()
        table["key"] = table["image"].str.replace(r"\.[^./]+$", "", regex=True)
        is_shared = table.groupby(["dataset", "key"])["image"].transform("nunique") > 1
        return table.assign(key=table["key"].mask(is_shared, table["image"]))

    def picture(self, dataset: str, image: str, role: str) -> Array | None:
        """The "image", the "mask" or a method's "maps:<name>", unless it is no longer to be had."""
        try:
            return self._read(dataset, image, role)
        except (BadInput, BadSettings, RunFailed, FileNotFoundError, KeyError):
            return None

    def _read(self, dataset: str, image: str, role: str) -> Array:
        method = role.removeprefix("maps:")
        if self.result:
            if role != method:
                return self.result.map(image, method, dataset=dataset)
            file = self.result.files(image, dataset)[role]
            return load_image(file) if role == IMAGE_FILE.name else load_mask(file)
        masks, maps = self.details["folders"]["masks"], self.details["folders"]["maps"]
        row = self._listing(None, masks, "name", tuple(maps.items()))[image]
        if role == IMAGE_FILE.name:  # which only a whole data set has beside its masks
            row = self._listing(masks, None, MASK_FILE.name)[row[MASK_FILE.name]]
        return _DECODERS.get(role, decode_map)(read_input(row[role]))


def _listing(
    images: str | None, masks: str | None, by: str, maps: Iterable[tuple[str, str]] = ()
) -> dict[str, dict[str, Any]]:
    rows = Source(images, masks, dict(maps), may_lack_maps=True).scan().table.to_pylist()
    return {row[by]: {role: url for role, url in row.items() if url} for row in rows}


def open_scored(runs: Sequence[Any]) -> list[ScoredRun]:
    """From output folders or `Result`s."""
    opened: list[Result | Folder] = []
    for run in runs:
        if not isinstance(run, Result):
            is_job = "job" in read_summary(run := Folder(run)) or exists(run, JOB_FILE)
            run = open_run(run.url) if is_job else run
        opened.append(run)
    urls = [run.out.url if isinstance(run, Result) else run.url for run in opened]
    return list(map(ScoredRun, opened, names_of(urls, ())))


class _Remeasured(Result):
    """A run as it would be with more metrics or traits. Its table of scores is in memory."""

    def __init__(self, run: Result, metrics: Sequence[str], breakdown: bool) -> None:
        more = {
            "metrics": [*run.job.metrics, *metrics],
            "breakdown": breakdown or run.job.breakdown,
        }
        super().__init__(run.job.model_copy(update=more), dict(run.details), run.engine)
        scores, count = Scores(self.methods), sum(row["n"] for row in run.details["scores"])
        workers = workers_here(count, seconds_each=0.003, risky=bool(run.details["failed"]))
        with TemporaryDirectory() as scratch, closing(workers):
            engine, tables = Engine(run.engine.kit, workers), Folder(scratch)
            sums = engine.run(run.images(tables), [scores, Inventory()], tables, gives_up=False)
            self._scores = tables.read(SCORES_FILE)
            failures = read_parquet(tables, FAILURES_FILE).to_pylist()
        with self.open_table(SCORES_FILE) as file:
            measured = file.read(["mae", *metrics]).drop_null().num_rows
        # An image that had failed in another method adds nothing to the count of failures.
        if measured < count:
            earlier = set(run.table(FAILURES_FILE)["reason"].to_pylist())
            first = min(failures, key=lambda failure: failure["reason"] in earlier)
            raise RunFailed(
                f"{count - measured:,} maps of {run.out.url} cannot be measured now, as for "
                f"{first['image']} ({first['reason']}): run the job again with the same options"
            )
        subsets = {dataset["name"]: dataset["subset"] for dataset in run.details["datasets"]}
        groups = scores.groups(sums.totals, self._sizes, run.job.lights)
        self.details["scores"] = [g.summary() | {"subset": subsets[g.dataset]} for g in groups]

    @contextmanager
    def open_table(self, name: str) -> Iterator[pq.ParquetFile]:
        if name == SCORES_FILE:
            yield pq.ParquetFile(pa.BufferReader(self._scores))
        else:
            with super().open_table(name) as file:
                yield file
