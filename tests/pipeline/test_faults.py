"""Faults in models, workers and stores, with the driver in this process."""

import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

from flows.clusters.local import LocalWorkers
from flows.engine.dispatch import dispatch
from flows.engine.failures import HOPELESS_COUNT, NearlyAllFailed
from flows.engine.watchdog import WorkerDied
from flows.engine.workers import Graph
from flows.errors import RunFailed
from storage.cache.garbage import collect_garbage
from storage.errors import StorageFault
from tests import faulty_model, trials
from tests.jobs import write_dataset
from tests.trials import Trial, wait_until

IMAGES = 48
SMALL_BATCHES = {"batch_megabytes": 0.15}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("faults") / "data", IMAGES)


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    trial = Trial(tmp_path_factory.mktemp("undisturbed"), data)
    trial.run()
    assert len(trial.scores()) == 2 * IMAGES
    return trial.scores()


def with_faults(folder, good, faults):
    write_dataset(folder, good)
    for number, fault in enumerate(faults, good):
        write_dataset(folder, [number], shape=(fault, 64))
    return folder


def meanwhile(trial, disturb, **settings):
    """Run a trial, and disturb it a quarter of the way through."""

    def when_under_way():
        wait_until(lambda: len(trial.calls()) >= IMAGES // 4)
        disturb()

    with ThreadPoolExecutor() as pool:
        disturbance = pool.submit(when_under_way)
        try:
            return trial.run(**SMALL_BATCHES, **settings)
        finally:
            disturbance.result()


@pytest.mark.parametrize("damage", [trials.flip_a_byte, trials.truncate, trials.delete])
def test_damaged_packs_alone_are_computed_again(damage, data, undisturbed, tmp_path):
    trial = Trial(tmp_path, data)
    trial.run()
    trials.damage_a_pack_of_each_shelf(trial.store, damage)
    computed = trial.run().details["computed"]
    assert trial.scores() == undisturbed
    assert 0 < computed["evaluate"] < IMAGES / 2
    trial.run(stretch=False)  # which reads every map
    assert trial.stored("ft-") == IMAGES
    assert IMAGES < len(trial.calls()) < IMAGES * 1.25


def test_two_runs_at_once_share_a_store(data, undisturbed, tmp_path, location, monkeypatch):
    trial = Trial(tmp_path, data, store=location, pace=0.01)
    for name, value in trial.environment.items():
        monkeypatch.setenv(name, value)
    meanwhile(trial, lambda: trial.run(out=tmp_path / "second"))
    assert trial.scores() == trial.scores(tmp_path / "second") == undisturbed
    assert not trial.run().details["computed"]


def test_gc_during_a_run_costs_no_result(data, undisturbed, tmp_path, location):
    trial = Trial(tmp_path, data, store=location, pace=0.01)

    def collect():
        while not (trial.out / "summary.json").exists():
            collect_garbage(trial.store, now=time.time())
            time.sleep(0.1)

    meanwhile(trial, collect)
    assert trial.scores() == undisturbed
    assert len(trial.calls()) == IMAGES
    assert not trial.run().details["computed"]


def test_a_short_outage_is_waited_out(data, undisturbed, tmp_path, s3, s3_proxy):
    trial = Trial(tmp_path, write_dataset(f"{s3}/data", IMAGES), store=f"{s3}/store", pace=0.01)

    def outage():
        s3_proxy.up = False
        time.sleep(1)
        s3_proxy.up = True

    meanwhile(trial, outage)
    assert trial.scores() == undisturbed
    assert len(trial.calls()) == IMAGES


def test_a_long_outage_ends_the_run(data, undisturbed, tmp_path, s3, s3_proxy, monkeypatch):
    monkeypatch.setenv("SALIENCY_RETRY_SECONDS", "0.5")
    trial = Trial(tmp_path, data, store=s3, pace=0.01)
    with pytest.raises(StorageFault, match="does not answer"):
        meanwhile(trial, lambda: setattr(s3_proxy, "up", False))
    s3_proxy.up = True
    trial.run()
    assert trial.scores() == undisturbed
    assert len(trial.calls()) < IMAGES * 1.25


def test_a_lost_store_ends_the_run(data, tmp_path):
    trial = Trial(tmp_path, data, pace=0.01)
    with pytest.raises(StorageFault, match="is gone"):
        meanwhile(trial, lambda: (tmp_path / "store").rename(tmp_path / "unmounted"))


def test_a_full_disk_ends_the_run_and_leaves_the_store_whole(data, undisturbed, tmp_path):
    disk = tmp_path / "store"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=800k", "tmpfs", disk]).returncode:
        pytest.skip("mounting needs privileges")
    try:
        trial = Trial(tmp_path, data)
        with pytest.raises(StorageFault, match="No space left"):
            trial.run()
        assert trial.stored("predict")
        subprocess.run(["mount", "-o", "remount,size=9m", disk], check=True)
        trial.run()
        assert trial.scores() == undisturbed
    finally:
        subprocess.run(["umount", disk], check=True)


def test_passing_errors_are_retried_and_never_cached(tmp_path):
    faults = [faulty_model.FLAKY, faulty_model.UNREACHABLE]
    trial = Trial(tmp_path, with_faults(tmp_path / "data", 3, faults))
    (path,) = trial.run().failures["path"]
    assert path.endswith("0004.png")
    trial.environment["MISBEHAVE"] = ""
    before = len(trial.calls())
    assert trial.run().failures.empty
    assert len(trial.calls()) == before + 1


def test_an_image_that_ends_or_hangs_its_worker_costs_one_row(tmp_path):
    faults = range(faulty_model.SEGFAULT, faulty_model.HOLD_THE_GIL + 1)
    trial = Trial(tmp_path, with_faults(tmp_path / "data", 7, faults), others=["centre"])
    # A first run fills numba's cache, so that nothing compiles against the deadline.
    trial.environment["MISBEHAVE"] = ""
    trial.run(store=tmp_path / "warm")
    trial.environment["MISBEHAVE"] = "yes"
    result = trial.run(workers=LocalWorkers(2), deadline=2)
    assert [path[-6:-4] for path in result.failures["path"]] == ["07", "08", "09", "10", "11"]
    assert result.summary["n"].tolist() == [7, 12]


def test_a_model_that_always_fails_stops_the_run_early(tmp_path):
    data = write_dataset(tmp_path / "data", 80, shape=(faulty_model.WRONG, 8))
    trial = Trial(tmp_path, data, others=())
    with pytest.raises(NearlyAllFailed, match="the weights do not fit"):
        trial.run(batch_megabytes=0.01)
    assert len(trial.calls()) < 40


def test_workers_that_always_die_stop_the_run_early():
    class Dying:
        slots, tried = 2, frozenset()

        def submit(self, graph):
            self.tried |= set(graph.result.tolist())
            future = Future()
            future.set_exception(WorkerDied("model"))
            return future

    workers, batches = Dying(), np.arange(8000).reshape(-1, 8)
    blamed = dispatch(workers, batches, lambda rows, _: Graph({}, rows), print)
    assert len({int(rows[0]) for rows, _ in islice(blamed, HOPELESS_COUNT)}) == HOPELESS_COUNT
    assert len(workers.tried) < 100


def test_known_bad_files_do_not_stop_a_run(tmp_path):
    data = with_faults(tmp_path / "data", 20, [faulty_model.WRONG] * 25)
    for number in range(100):
        (data / f"images/unreadable-{number}.png").write_text(f"no picture {number}")
    trial = Trial(tmp_path, data, batch_megabytes=0.001)
    for _ in range(2):
        assert trial.run().details["failed"] == 125


def test_workers_that_cannot_start_end_the_run(data, tmp_path):
    trial = Trial(tmp_path, data)
    trial.environment["DASK_DISTRIBUTED__WORKER__PRELOAD"] = "['no_such_module']"
    with pytest.raises(RunFailed, match=r"no local worker can start.*no_such_module"):
        trial.run(workers=LocalWorkers(2))
