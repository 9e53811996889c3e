"""One run of a job, step by step. The Prefect flow calls the steps in the order they stand in."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import TracebackType
from typing import Self

from flows.clusters.choice import workers_for
from flows.engine import identify
from flows.engine.engine import Engine
from flows.engine.failures import NearlyAllFailed
from flows.engine.planner import Target
from flows.engine.progress import Listener, Listeners
from flows.engine.sources import key_part_names, shelf_of
from flows.engine.workers import Workers
from flows.errors import BadSettings
from flows.pipeline import build_methods, keep_policy
from flows.results.boxes import write_boxes
from flows.results.files import BOXES_FILE, JOB_FILE, RUN_FILES, SUMMARY_FILE
from flows.results.inventory import write_failures, write_images
from flows.results.result import Result
from flows.results.saved_maps import SavedMaps
from flows.results.scores import write_scores
from flows.results.summary import summarise
from flows.scanning import scan_job
from flows.settings import Job, dump_job
from flows.settings.files import HEADER
from saliency_tasks.kernel import load_runtime
from saliency_tasks.stage import Stage, in_order
from storage.cache import Store
from storage.cache.compaction import compact_if_scattered
from storage.cache.records import RunRecord, State, join_keys
from storage.errors import StorageFault
from storage.folder import Folder
from storage.outputs import claim_files, claim_folder, exists, release_files, write_json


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
        self.record = RunRecord(job.out, started=time.time())
        self.methods = build_methods(job)
        self.store.exists()
        progress = Listeners(listeners)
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
        self.has_boxes = bool(job.boxes or job.crop)
        self._saved_maps: list[SavedMaps] = []

    def __enter__(self) -> Self:
        claim_files(self.out, [*RUN_FILES, *[BOXES_FILE] * self.has_boxes])
        if exists(self.out, JOB_FILE) and not self.out.read(JOB_FILE).startswith(HEADER.encode()):
            raise BadSettings(f"the run would replace your {self.out.url}/{JOB_FILE}: rename it")
        if self.job.save_maps:
            claim_folder(self.out / "maps")
        self.store.create()
        self.record.save(self.store)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.engine.workers.close()
        if isinstance(error, NearlyAllFailed):
            write_failures(self.engine.samples, self.engine.failures, self.out)
        if error and not isinstance(error, StorageFault):  # a lost store takes no more writes
            self.record.details = {"error": str(error)}
            self.close_record("failed" if isinstance(error, Exception) else "interrupted")

    def warm_up(self) -> None:
        """Recognise known files, and start the cluster if there are others."""
        if self.engine.recall():
            self.engine.workers.start()

    def identify(self) -> None:
        # `gather` needs numba. From here on, this process mostly waits for the workers.
        threading.Thread(target=load_runtime).start()
        self.engine.identify()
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
            self._saved_maps = [SavedMaps(engine, m, self.out / "maps") for m in self.methods]
        return targets + [maps.target() for maps in self._saved_maps]

    @property
    def _has_other_results(self) -> bool:
        return self.has_boxes or self.job.save_maps

    def compute(self) -> None:
        self.engine.produce(self.targets())
        for maps in self._saved_maps:
            maps.record()

    def gather(self) -> Result:
        """Write the tables. They come from the store, whether this run computed them or not."""
        engine, out = self.engine, self.out
        groups = write_scores(engine, self.methods, out)
        if self.has_boxes:
            write_boxes(engine, self.methods, out)
        else:
            release_files(out, [BOXES_FILE])
        write_images(engine.samples, out)
        write_failures(engine.samples, engine.failures, out)
        out.write(JOB_FILE, dump_job(self.job).encode())
        details = summarise(engine, self.methods, groups, time.time() - self.record.started)
        write_json(out, SUMMARY_FILE, details)
        result = Result(self.job, details, engine)
        result.methods = self.methods
        return result

    def report(self, result: Result) -> None:
        from flows.report import write_report

        self.engine.progress.clear()
        write_report(result)

    def finish(self, result: Result) -> None:
        engine = self.engine
        self.protect(list(engine.touched))
        if engine.tally.files_read or result.details["computed"]:
            for shelf in (identify.SHELF, *map(shelf_of, self.asked_for())):
                compact_if_scattered(engine.index(shelf))
        if result.details["failed"] == len(engine.samples) and not result.details["scores"]:
            raise engine.nearly_all_failed(len(engine.samples))
        self.record.details = {key: result.details[key] for key in ("images", "failed", "seconds")}
        self.close_record("finished")

    def close_record(self, state: State) -> None:
        self.record.state = state
        self.record.save(self.store)
