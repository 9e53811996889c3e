"""Disturbing real runs, and what each disturbance costs. Needs SeaweedFS's `weed` on PATH."""

import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from benchmarks.timing import print_table, sample, seconds_each
from storage.cache import Pack, Store
from storage.cache.garbage import collect_garbage
from tests import servers, trials
from tests.trials import Trial, wait_until

IMAGES = 100
PACE = 0.1  # seconds for each map, so that computing is a good part of a run
MOMENTS = 20
EARLIEST = 0.2  # seconds: until Python itself has started, no program can handle a signal

Driver = subprocess.Popen[str]


class Bench:
    """Each row: the fault, the exit status, seconds to the end, and maps computed once more."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self._data, self._scratch, self._numbers = data, scratch, count()
        self.trial().run()  # compiles
        trial, start = self.trial(), time.monotonic()
        with trial.started() as driver:
            driver.communicate()
        self.life, self.scores = time.monotonic() - start, trial.scores()

    def trial(self, store: str | None = None) -> Trial:
        trial = Trial(
            self._scratch / str(next(self._numbers)), self._data, store=store, limit=IMAGES
        )
        trial.environment |= {"MISBEHAVE": "", "CALL_SECONDS": str(PACE)}
        return trial

    def disturbed(
        self, name: str, trial: Trial, disturb: Callable[[Trial, Driver], Any]
    ) -> list[Any]:
        with trial.started() as driver:
            disturb(trial, driver)
            start = time.monotonic()
            output, _ = driver.communicate(timeout=300)
        seconds = time.monotonic() - start
        assert "Traceback" not in output, output
        trial.check_nothing_is_left()
        kept, calls = trial.stored("predict"), len(trial.calls())
        trial.environment["CALL_SECONDS"] = "0"
        trial.run()
        assert len(trial.calls()) - calls == IMAGES - kept, "finished work was done again"
        return [name, driver.returncode, seconds, *self.outcome(trial)]

    def outcome(self, trial: Trial) -> list[Any]:
        assert trial.scores() == self.scores, "the scores differ"
        return [len(trial.calls()) - IMAGES]

    def signalled(self, number: signal.Signals, moments: int) -> Iterator[list[Any]]:
        """At one seeded moment in each of `moments` equal parts of a run's life."""
        draw = random.Random(number).random
        for part in range(moments):
            share = (part + draw()) / moments
            while True:
                moment = EARLIEST + share * (self.life - EARLIEST)
                disturb = partial(signal_after, moment, number)
                row = self.disturbed(f"{number.name} at {moment:.1f} s", self.trial(), disturb)
                if row[1]:
                    break
                self.life *= 0.9  # the run was over by then
            yield row

    def other_faults(self, proxy: servers.Proxy) -> Iterator[list[Any]]:
        for disturb in (kill_workers, second_run, collect_throughout):
            yield self.disturbed(disturb.__name__, self.trial(), disturb)
        for seconds in (2, 15):
            trial = self.trial(f"s3://{servers.BUCKET}/{seconds}")
            trial.environment["SALIENCY_RETRY_SECONDS"] = "5"
            name = f"S3 down for {seconds} s, retried for 5 s"
            yield self.disturbed(name, trial, partial(outage, proxy, seconds))
        for damage in (trials.flip_a_byte, trials.truncate, trials.delete):
            trial = self.trial()
            trial.run()
            trials.damage_a_pack_of_each_shelf(trial.store, damage)
            with trial.started() as driver:
                driver.communicate()
            yield [f"{damage.__name__} on each shelf", driver.returncode, "", *self.outcome(trial)]


def signal_after(moment: float, number: int, _: Trial, driver: Driver) -> None:
    time.sleep(moment)
    with suppress(ProcessLookupError):
        os.killpg(driver.pid, number)


def wait_for_share(trial: Trial, share: float) -> None:
    wait_until(lambda: len(trial.calls()) >= share * IMAGES)


def kill_workers(trial: Trial, _: Driver) -> None:
    for share in (0.25, 0.5, 0.75):
        wait_for_share(trial, share)
        trial.kill_workers()


def second_run(trial: Trial, _: Driver) -> None:
    with trial.started(out=trial.folder / "second") as second:
        output, _errors = second.communicate()
    assert not second.returncode, output


def collect_throughout(trial: Trial, driver: Driver) -> None:
    wait_until(trial.store.exists)
    while driver.poll() is None:
        collect_garbage(trial.store, now=time.time())
        time.sleep(0.3)


def outage(proxy: servers.Proxy, seconds: float, trial: Trial, _: Driver) -> None:
    wait_for_share(trial, 0.5)
    proxy.up = False
    time.sleep(seconds)
    proxy.up = True


def pack_writing(data: Path, scratch: Path) -> Iterator[list[Any]]:
    shelf = Store(str(scratch)).shelf("timed")
    maps = sample(data / "ECSSD/ground_truth_mask", 16, "L")
    vectors = list(np.random.default_rng(0).random((16, 100), np.float32))

    def with_zarr(pack: Pack) -> None:
        group = zarr.create_group(scratch / os.urandom(8).hex())
        keys = pack.keys.view(np.uint8).reshape(len(pack.keys), -1)
        for name, array in {"keys": keys, "shapes": pack.shapes, "values": pack.values}.items():
            codec = ZstdCodec(level=1, checksum=True)
            group.create_array(name, data=array, chunks=array.shape, compressors=codec)

    for name, arrays in (("16 vectors", vectors), ("16 maps", maps)):
        packs = [Pack.of(np.arange(16).astype("S24"), arrays)] * 10
        ours, library = seconds_each(shelf.write, packs), seconds_each(with_zarr, packs)
        yield [name, ours * 1000, library * 1000, library / ours]


def main(data: Path) -> None:
    header = ["fault", "exit status", "seconds to the end", f"maps redone, of {IMAGES}"]
    with TemporaryDirectory() as name:
        scratch = Path(name)
        print_table(["pack", "ms", "ms with zarr", "ratio"], pack_writing(data, scratch / "packs"))
        bench = Bench(data / "ECSSD", scratch)
        print_table(header, bench.signalled(signal.SIGKILL, MOMENTS))
        print_table(header, bench.signalled(signal.SIGINT, MOMENTS // 2))
        (scratch / "s3").mkdir()
        with (
            servers.seaweedfs(scratch / "s3") as endpoint,
            servers.Proxy(endpoint) as proxy,
            patch.dict(os.environ, servers.s3_environment(proxy.url)),
        ):
            print_table(header, bench.other_faults(proxy))
    print("After each, a rerun gave the undisturbed scores, and nothing was left behind.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
