"""One run of a job, step by step. The Prefect flow calls the steps in the order they stand in."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import TracebackType
from typing import Any, Self

from flows.clusters.choice import workers_for
from flows.engine import identify
from flows.engine.engine import Engine
from flows.engine.failures import NearlyAllFailed
from flows.engine.planner import Target
from flows.engine.progress import Listener, Listeners
from flows.engine.scanning import scan_job
from flows.engine.workers import Workers
from flows.errors import BadSettings
from flows.graph.methods import build_methods, keep_policy
from flows.graph.sources import IMAGE_FILE, attributes_of, key_part_names, shelf_of
from flows.probing.prober import Prober
from flows.results.boxes import write_boxes
from flows.results.inventory import write_failures, write_images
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
from flows.results.result import Result
from flows.results.saved_pictures import PRUNING_A_SUBSET, SavedPictures, map_png, prune
from flows.results.scores import write_scores
from flows.results.summary import summarise, write_summary
from flows.settings import Job, dump_job
from flows.settings.job_files import HEADER
from saliency_tasks.kernel import load_runtime
from saliency_tasks.stage import Stage, in_order
from storage.cache import Store, save_index
from storage.cache.compaction import compact_if_scattered
from storage.cache.records import RunRecord, State, join_keys
from storage.errors import StorageFault
from storage.folder import Folder
from storage.folder.redaction import without_secrets
from storage.outputs import Outputs, claim_folder, exists


class JobRun:
    """Making one checks the job and lists its files. It writes nothing and starts nothing."""

    def __init__(
        self,
        job: Job,
        listeners: Sequence[Listener] = (),
        workers: Workers | None = None,
        *,
        while_scanning: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.job, self.out, self.store = job, Folder(job.out), Store(job.store)
        self.record = RunRecord(without_secrets(job.out), started=time.time())
        self.methods = build_methods(job)
        self.store.exists()
        progress = Listeners(listeners)
        self._note = Listeners(listeners).note  # the engine's listeners go when the report starts
        workers = workers or workers_for(job, self.record.id, progress.note)
        with while_scanning():
            samples, failures = scan_job(job, progress.note)
        self.engine = Engine(
            self.store,
            samples,
            job.lights,
            workers,
            keeps=keep_policy(job),
            batch_bytes=job.batch_megabytes and job.batch_megabytes * 2**20,
            deadline=job.deadline,
            progress=progress,
            failures=failures,
        )
        self.prober = Prober(job, self.methods, self.engine)
        self.has_boxes = bool(job.boxes or job.crop)
        self._saved_maps: SavedPictures | None = None
        if job.prune and samples.subsets:
            raise BadSettings(PRUNING_A_SUBSET)

    def __enter__(self) -> Self:
        images = [dataset.images for dataset in self.job.datasets]
        if self.job._has_default_out and is_taken(self.out, images):
            raise BadSettings(f"a run of other images has just taken {self.out.url}: start again")
        self._outputs = outputs = Outputs(self.out)
        is_known = self.job._keeps_job_file or outputs.has_written(JOB_FILE)
        outputs.check([*RUN_FILES, *[BOXES_FILE] * self.has_boxes, *[JOB_FILE] * (not is_known)])
        if self.job.save_maps:
            claim_folder(self.out / "maps")
        record_origin(self.out, images)
        self.store.create()
        self.record.save(self.store)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.engine.workers.close()
        if isinstance(error, NearlyAllFailed):
            self._write_failures_alone()
        if error and not isinstance(error, StorageFault):  # a lost store takes no more writes
            self.record.details = {"error": without_secrets(str(error))}
            self.close_record("failed" if isinstance(error, Exception) else "interrupted")

    def _write_failures_alone(self) -> None:
        """An earlier run's tables stay whole, its failures included."""
        if exists(self.out, SUMMARY_FILE):
            write_failures(self.engine.samples, self.engine.failures, self.out / STOPPED)
            return
        with self._outputs.together() as draft:
            write_failures(self.engine.samples, self.engine.failures, draft)

    def warm_up(self) -> None:
        """Recognise known files and known editions, and start the cluster if there are others."""
        if self.engine.recall() or not self.prober.recall():
            self.engine.workers.start()

    def identify(self) -> None:
        # `gather` needs numba. From here on, this process mostly waits for the workers.
        threading.Thread(target=load_runtime).start()
        self.engine.identify()
        self.methods = self.prober.settle()
        files = self.engine.samples.files
        parts = {name: keys[:, None] for name, keys in self.engine.samples.digests().items()}
        stamps = join_keys([column.stamps[:, None] for column in files.values()]).view("S16")
        self.record.save_key_parts(self.store, {**self.engine.key_parts, **parts, "stamp": stamps})
        self.record.shelves[identify.SHELF] = ["stamp"]
        self.protect(self.asked_for())

    def asked_for(self) -> list[Stage]:
        boxes = [method.boxes for method in self.methods if self.has_boxes]
        return [*(method.scores for method in self.methods), *boxes]

    def protect(self, stages: Sequence[Stage]) -> None:
        """Tell `gc` that this run needs these stages, and all above them."""
        for stage in in_order(stages):
            if stage.function:
                self.record.shelves[shelf_of(stage)] = key_part_names(stage)
        self.record.save(self.store)

    def targets(self) -> list[Target]:
        engine, targets = self.engine, []
        for method in self.methods:
            wanted = engine.variants(lights=method.lights)
            targets.append(Target(method.scores, wanted))
            if self.has_boxes:
                targets.append(Target(method.boxes, wanted))
            if method.map.stored and (self.job.keep != "scores" or not self._has_other_results):
                # Scored images have their maps made on the way.
                unscored = engine.available(method.map) & ~engine.available(method.scores)
                targets.append(Target(method.map, wanted & unscored[:, None]))
        if self.job.save_maps:
            self._saved_maps = maps = SavedPictures(engine, self.out, "maps")
            for method in self.methods:
                stage = Stage("save", map_png, (method.map, IMAGE_FILE))
                targets.append(maps.target(stage, method.name, ".png", method.lights))
        return targets

    @property
    def _has_other_results(self) -> bool:
        return self.has_boxes or self.job.save_maps

    def compute(self) -> None:
        self.engine.produce(self.targets())
        if maps := self._saved_maps:
            maps.finish(self.engine.progress.note)
            if not (self.job.prune or self.engine.samples.subsets):
                maps.note_departed(self.engine.progress.note)

    def gather(self) -> Result:
        """Write the tables. They come from the store, whether this run computed them or not."""
        engine, settings = self.engine, dump_job(self.job)
        with self._outputs.together(outdating=[BOXES_FILE, REPORT_FILE]) as draft:
            groups = write_scores(engine, self.methods, draft)
            if self.has_boxes:
                write_boxes(engine, self.methods, draft)
            write_images(engine.samples, draft)
            write_failures(engine.samples, engine.failures, draft)
            if self._may_write_job_file():
                draft.write(JOB_FILE, settings.encode())
            details = summarise(engine, self.methods, groups, time.time() - self.record.started)
            details |= {"job": settings, "probes": self.prober.records}
            if _has_nothing(details) and exists(self.out, SUMMARY_FILE):
                raise engine.nearly_all_failed(len(engine.samples))
            write_summary(draft, details)
        self.out.delete([f"{STOPPED}/{FAILURES_FILE}"])
        result = Result(self.job, details, engine)
        result.methods = self.methods
        return result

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

    def report(self, result: Result) -> None:
        from flows.report import write_report

        self.engine.progress.clear()
        write_report(result)

    def finish(self, result: Result) -> None:
        engine = self.engine
        self.protect(list(engine.touched))
        if engine.tally.files_read or result.details["computed"]:
            for shelf in (identify.SHELF, *map(shelf_of, self.asked_for())):
                compact_if_scattered(self.store.shelf(shelf))
            for shelf in self.record.shelves:
                save_index(self.store.shelf(shelf))
        stages = in_order([*self.asked_for(), *engine.touched])
        self.store.describe({shelf_of(s): attributes_of(s) for s in stages if engine.keeps(s)})
        if _has_nothing(result.details):
            raise engine.nearly_all_failed(len(engine.samples))
        self.record.details = {key: result.details[key] for key in ("images", "failed", "seconds")}
        self.record.details["subset"] = bool(engine.samples.subsets)
        self.close_record("finished")
        if self.job.prune:
            # Another run may have been exported into this one's folder.
            has_others = is_shared(exports := self.out / EXPORTS, [self.out.url])
            prune(engine, [self.out] if has_others else [self.out, exports], self._note)

    def close_record(self, state: State) -> None:
        self.record.state = state
        self.record.save(self.store)


def _has_nothing(details: Mapping[str, Any]) -> bool:
    return details["failed"] == details["images"] and not details["scores"]
