"""One run of a job: scan, probe, the engine's pass over the partitions, and the report."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

import numpy as np

from flows.clusters.choice import workers_for
from flows.engine import identify
from flows.engine.engine import Engine
from flows.engine.failures import NearlyAllFailed
from flows.engine.partition import Gathered, Images, Kit, Output, Partition
from flows.engine.prober import Prober
from flows.engine.progress import Listener, Listeners
from flows.engine.scanning import Scan
from flows.engine.stored import Stored
from flows.engine.trials import make_trials
from flows.engine.workers import Workers
from flows.errors import BadSettings
from flows.graph.methods import build_methods, keep_policy
from flows.graph.sources import IMAGE_FILE, MASK_FILE, attributes_of, key_part_names, shelf_of
from flows.results.boxes import Boxes
from flows.results.exports import series_of
from flows.results.inventory import Inventory
from flows.results.layout import (
    BOXES_FILE,
    EXPORTS,
    FAILURES_FILE,
    JOB_FILE,
    REPORT_FILE,
    RUN_FILES,
    STOPPED,
    SUMMARY_FILE,
)
from flows.results.origins import is_shared, is_taken, record_origin
from flows.results.pruning import prune
from flows.results.result import Result
from flows.results.saved_pictures import (
    PRUNING_A_SUBSET,
    Departed,
    Pictures,
    Series,
    map_png,
)
from flows.results.scores import Scores
from flows.results.summary import read_summary, summarise, write_summary
from flows.settings import Job, dump_job
from flows.settings.job_files import HEADER
from saliency_tasks.kernel import load_runtime
from saliency_tasks.models.model import Trials, unload_models
from saliency_tasks.stage import Stage, in_order
from storage.cache import Store
from storage.cache.compaction import compact_if_scattered
from storage.cache.records import RunRecord, State, join_keys
from storage.errors import StorageFault
from storage.folder import Folder
from storage.folder.redaction import without_secrets
from storage.outputs import Outputs, claim_folder, exists, write_parquet

Step = Callable[[str, Callable[[], Any]], Any]


@dataclass
class Upkeep(Output):
    """Tells `gc` which keys a run needs, and merges the small packs that every run reads."""

    record: RunRecord
    read_whole: Sequence[str] = ()

    def gather(self, partition: Partition) -> Iterable[Gathered]:
        store, files = partition.kit.store, partition.samples.files
        parts = {name: each.digests[:, None] for name, each in files.items()}
        stamps = [each.columns["stamp"][:, None] for each in files.values()]
        parts["stamp"] = join_keys(stamps).view("S16")
        self.record.save_key_parts(store, partition.key_parts | parts, partition.part)
        for shelf in partition.tally.shelves.keys() & {identify.SHELF, *self.read_whole}:
            compact_if_scattered(store.shelf(shelf), partition.part)
        return ()


class JobRun:
    """Making one checks the job and lists its files. It writes nothing and starts nothing."""

    images: Images  # from `prepare` on
    _is_prepared = False

    def __init__(
        self,
        job: Job,
        listeners: Sequence[Listener] = (),
        workers: Workers | None = None,
        *,
        while_scanning: Callable[[], AbstractContextManager[None]] = nullcontext,
        whole: bool = False,
    ) -> None:
        """`whole` makes one partition of all images."""
        self.job, self.out, self.store = job, Folder(job.out), Store(job.store)
        self.record = RunRecord(without_secrets(job.out), started=time.time())
        self._listings = f"scratch/{self.record.id}/listings"
        self._scratch = self.store.root / self._listings
        unload_models()  # what an earlier run of this process loaded may have changed since
        self._trials = Trials()
        self.methods = build_methods(job, self._trials)
        self.store.exists()
        progress = Listeners(listeners)
        self.engine = Engine(
            Kit(self.store, job.lights, job.deadline, keep_policy(job)),
            workers
            or workers_for(job, [m.map for m in self.methods], self.record.id, progress.note),
            job.batch_megabytes and job.batch_megabytes * 2**20,
            progress,
        )
        with while_scanning():
            self.scan = Scan.of(job, progress.note, whole=whole)
        self.prober = Prober(job, self.methods, self.engine, self.scan.examples)
        if job.prune and self.scan.subsets:
            raise BadSettings(PRUNING_A_SUBSET)

    def __enter__(self) -> Self:
        images = [dataset.images for dataset in self.job.datasets]
        if self.job._has_default_out and is_taken(self.out, images):
            raise BadSettings(f"a run of other images has just taken {self.out.url}: start again")
        self._outputs = outputs = Outputs(self.out)
        is_known = self.job._keeps_job_file or outputs.has_written(JOB_FILE)
        outputs.check(
            [*RUN_FILES, *[BOXES_FILE] * self.job.has_boxes, *[JOB_FILE] * (not is_known)]
        )
        if self.job.save_maps:
            claim_folder(self.out / "maps")
        for kind in self.job.exported:
            claim_folder(self.out / EXPORTS / kind)
        record_origin(self.out, images)
        self.store.create()
        self.record.save(self.store)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.engine.workers.close()
        if isinstance(error, NearlyAllFailed) and error.failures:
            if exists(self.out, SUMMARY_FILE):  # an earlier run's tables stay whole
                write_parquet(self.out / STOPPED, FAILURES_FILE, error.failures)
            else:
                with self._outputs.together() as draft:
                    write_parquet(draft, FAILURES_FILE, error.failures)
        if isinstance(error, StorageFault):  # a lost store takes no more writes
            return
        if not self.scan.only_partition:
            self.store.root.delete([e.name for e in self.store.root.list(self._listings)])
        if error:
            self.record.details = {"error": without_secrets(str(error))}
            self.close_record("failed" if isinstance(error, Exception) else "interrupted")

    def warm_up(self) -> None:
        """Start the cluster, unless the store knows all files and all editions."""
        if partition := self.scan.only_partition:
            partition.begin(self.engine.kit)
            identify.recall(partition)
        if not partition or partition.samples.is_new.any() or not self.prober.recall():
            self.engine.workers.start()

    def is_unchanged(self) -> bool:
        """After `warm_up`: whether the folder's last run had these settings, files and editions."""
        if not (self.prober.records and exists(self.out, SUMMARY_FILE)):
            return False
        with suppress(BadSettings):  # a damaged summary, which this run replaces
            last = read_summary(self.out)
            return (last.get("job"), last.get("probes")) == (
                dump_job(self.job),
                self.prober.records,
            )
        return False

    def run(self, step: Step = lambda name, call: call(), *, with_report: bool = True) -> Result:
        """`step` makes a call under a name. Each partition is a step of the engine's."""
        step("prepare", self.prepare)
        result = self.compute()
        if with_report:
            step("report", lambda: self._report(result))
        step("finish", lambda: self._finish(result))
        return result

    def prepare(self) -> None:
        """Divide the images, and find the methods' editions. Doing so again is harmless."""
        if self._is_prepared:
            return
        if (only := self.scan.only_partition) and only.samples.files[MASK_FILE.name].present.any():
            # Totals need numba. From here on, this process mostly waits for the workers.
            threading.Thread(target=load_runtime).start()
        self.images = self.scan.divide(self.engine, self._scratch)
        self.store.create(self.images.depth)
        self.settle_methods()
        self.record.depth, self.record.shelves[identify.SHELF] = self.images.depth, ["stamp"]
        self._protect(self._asked_for())
        self._is_prepared = True

    def settle_methods(self) -> None:
        """With what the workers find out about them."""
        if self._trials.wanted:
            make_trials(self.engine, self._trials)
            if self.job.device == "cuda":  # a model may turn to the GPU only after its trial
                for found in self._trials.findings.values():
                    found["wants_gpu"] = True
            self.methods = build_methods(self.job, self._trials)
            self.prober = Prober(self.job, self.methods, self.engine, self.scan.examples)
        self.methods = self.prober.settle()

    def outputs(self) -> tuple[Scores, Boxes, *tuple[Output, ...]]:
        """Those that the job asks for."""
        job, others, datasets = self.job, list[Output](), len(self.job.datasets)
        departed: Departed = None if job.prune or self.scan.subsets else "count"
        if job.save_maps:
            series = [
                Series(Stage("save", map_png, (m.map, IMAGE_FILE)), f"{m.name}/", ".png", m.lights)
                for m in self.methods
            ]
            others.append(Pictures(self.out / "maps", series, datasets, departed))
        if job.exported and is_shared(self.out / EXPORTS, [self.out.url]):
            departed = None
        for kind in job.exported:
            series = series_of(kind, job, self.methods, np.arange(len(job.lights)), job.style)
            others.append(Pictures(self.out / EXPORTS / kind, series, datasets, departed))
        with_maps = job.keep != "scores" or not (others or self.job.has_boxes)
        boxes = Boxes(self.methods, with_table=self.job.has_boxes)
        return Scores(self.methods, with_maps=with_maps), boxes, *others

    def compute(self) -> Result:
        """Make the outputs. The tables appear together, once all partitions are in them."""
        engine, (scores, boxes, *others) = self.engine, self.outputs()
        upkeep = Upkeep(self.record, [shelf_of(stage) for stage in self._asked_for()])
        outputs = [scores, boxes, *others, Inventory(with_images=True), upkeep]
        with self._outputs.together(outdating=[BOXES_FILE, REPORT_FILE]) as draft:
            self._sums = engine.run(self.images, outputs, draft)
            details = summarise(self._sums, self.scan, scores, self.job.lights, draft)
            details["confidence"] = boxes.distributions(
                self._sums.totals, self.scan.names, self.job.lights
            )
            details |= {"job": dump_job(self.job), "probes": self.prober.records}
            details["trials"] = self._trials.findings
            if self._may_write_job_file():
                draft.write(JOB_FILE, details["job"].encode())
            if _has_nothing(details) and exists(self.out, SUMMARY_FILE):
                raise self._sums.nearly_all_failed()
            write_summary(draft, details, self.record.started)
        self.out.delete([f"{STOPPED}/{FAILURES_FILE}"])
        result = Result(self.job, details, Engine(engine.kit, engine.workers, engine.batch_bytes))
        result.methods = self.methods
        return result

    def fetch(
        self,
        wanted: Mapping[Stage, np.ndarray],
        take: Callable[[Stage, int, int, np.ndarray], None],
        title: str,
    ) -> None:
        """For a run of one partition: read its new files, and hand over these results."""
        self._protect(list(wanted))
        outputs = [Stored(wanted, take), Upkeep(self.record)]
        self._sums = self.engine.run(self.images, outputs, title=title)

    def nearly_all_failed(self) -> NearlyAllFailed:
        return self._sums.nearly_all_failed()

    @property
    def partition(self) -> Partition:
        assert self.scan.only_partition
        return self.scan.only_partition

    def _asked_for(self, *, with_boxes: bool = True) -> list[Stage]:
        boxes = [method.boxes for method in self.methods if with_boxes]
        return [*Scores(self.methods).stages, *boxes]

    def _protect(self, stages: Iterable[Stage]) -> None:
        """Tell `gc` that this run needs these stages, and all above them."""
        for stage in in_order(stages):
            if stage.function:
                self.record.shelves[shelf_of(stage)] = key_part_names(stage)
        self.record.save(self.store)

    def _may_write_job_file(self) -> bool:
        if self.job._keeps_job_file:
            return False
        if not exists(self.out, JOB_FILE):
            return True
        # Version 0.1 recorded the name alone, under which a file of the user's may now stand.
        has_header = self.out.read(JOB_FILE).startswith(HEADER.encode())
        if has_header and self._outputs.may_replace(JOB_FILE):
            return True
        self.engine.progress.note(
            f"Kept {self.out.url}/{JOB_FILE}, which someone has changed. "
            f"The settings of this run are in {SUMMARY_FILE}."
        )
        return False

    def _report(self, result: Result) -> None:
        from flows.report import write_report

        write_report(result)

    def _finish(self, result: Result) -> None:
        self._protect(result.fetched_stages)
        asked_for = self._asked_for(with_boxes=bool(result.details["confidence"]))
        stages = in_order([*asked_for, *result.fetched_stages])
        keeps = self.engine.kit.keeps
        self.store.describe({shelf_of(s): attributes_of(s) for s in stages if keeps(s)})
        if _has_nothing(result.details):
            raise self.nearly_all_failed()
        self.record.details = {key: result.details[key] for key in ("images", "failed", "seconds")}
        self.record.details["subset"] = bool(self.scan.subsets)
        self.close_record("finished")
        if self.job.prune:
            # Another run may have been exported into this one's folder.
            has_others = is_shared(exports := self.out / EXPORTS, [self.out.url])
            result.engine.progress = self.engine.progress
            prune(result, [self.out] if has_others else [self.out, exports], self._scratch)

    def close_record(self, state: State) -> None:
        self.record.state = state
        self.record.save(self.store)


def _has_nothing(details: Mapping[str, Any]) -> bool:
    return details["failed"] == details["images"] and not details["scores"]
