"""What `gc` drops, and what it spares."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from storage.cache import Store
from storage.cache.garbage import UNCOMMITTED_GRACE, collect_garbage
from storage.cache.records import RunRecord, list_runs
from storage.errors import BadInput
from tests.jobs import run_directly, write_dataset
from tests.shelves import SHELF, contents, expected, keys, put


@pytest.fixture
def store(location):
    store = Store(location)
    store.create()
    return store


def run(store, numbers, *, out="a", state="finished"):
    """Leave what a run that computed these numbers would, in packs of two."""
    record = RunRecord(out, time.time(), state=state, shelves={SHELF: ["image"]})
    record.save_key_parts(store, {"image": keys(numbers)})
    record.save(store)
    pack_ids = [put(store.shelf(SHELF), numbers[n : n + 2]) for n in range(0, len(numbers), 2)]
    return record, pack_ids


def gc(store, *, later=0, **options):
    return collect_garbage(store, now=time.time() + later, **options)


def held(store):
    found = contents(store.shelf(SHELF))
    assert found == expected(found)
    return sorted(found)


def test_each_outputs_last_runs_are_kept(store):
    for numbers, out in (([1, 2], "a"), ([2, 3], "a"), ([4], "b"), ([5], "a")):
        run(store, numbers, out=out)
    assert gc(store, keep=2).runs_forgotten == 1
    assert held(store) == [2, 3, 4, 5]
    gc(store)
    assert held(store) == [4, 5]
    gc(store, since=time.time())
    assert [entry.name for entry in store.root.list()] == ["saliency-store.json"]


def test_a_dry_run_changes_nothing_and_foretells_the_real_one(store):
    run(store, range(40))
    run(store, range(35, 45))
    before = set(store.root.list())
    foretold = gc(store, dry_run=True)
    assert set(store.root.list()) == before
    assert foretold == gc(store)
    assert foretold.rows_dropped == 40


@pytest.mark.parametrize("state", ["started", "failed", "interrupted"])
def test_unfinished_work_is_kept_until_a_later_run_finishes(store, state):
    run(store, [1])
    run(store, [2], state=state)
    run(store, [3], out="b")
    gc(store, later=10 * UNCOMMITTED_GRACE)
    assert held(store) == [1, 2, 3]
    run(store, [4])
    gc(store)
    assert held(store) == [3, 4]


def test_a_run_that_has_not_yet_named_its_needs_keeps_what_it_wrote(store):
    put(store.shelf(SHELF), [1])
    RunRecord("a", time.time()).save(store)
    put(store.shelf(SHELF), [2])
    gc(store)
    assert held(store) == [2]


def test_a_killed_writers_files_go_only_after_the_grace(store):
    _, (_, uncommitted) = run(store, [1, 2, 3])
    store.shelf(SHELF).commits.delete([f"{uncommitted}.json"])
    for folder in (f"packs/{SHELF}/{uncommitted}/values", f"commits/{SHELF}", "runs"):
        store.root.write(f"{folder}/.0123456789abcdef.partial", b"half")
    before = set(store.root.list())
    gc(store)
    assert set(store.root.list()) == before
    gc(store, later=UNCOMMITTED_GRACE + 5)
    assert not [e for e in store.root.list() if uncommitted in e.name or "partial" in e.name]
    assert held(store) == [1, 2]


def test_a_users_files_survive_anywhere(store):
    _, (_, uncommitted) = run(store, [1, 2, 3])
    store.shelf(SHELF).commits.delete([f"{uncommitted}.json"])
    folders = {entry.name.rpartition("/")[0] for entry in store.root.list()}
    folders |= {"packs", f"packs/{SHELF}", "commits", f"index/{SHELF}", "packs/mine/values"}
    names = ["notes.json", "mine.npz", ".download.partial", "c.1"]
    own = {f"{folder}/{name}".lstrip("/") for folder in folders for name in names}
    for name in own:
        store.root.write(name, b"mine")
    gc(store, since=time.time(), later=UNCOMMITTED_GRACE + 5)
    assert {entry.name for entry in store.root.list()} == own | {"saliency-store.json"}


def test_a_damaged_record_costs_no_result(store):
    record, _ = run(store, [1, 2])
    store.root.write(f"runs/{record.id}.npz", b"PK")
    gc(store)
    name = f"runs/{record.id}.json"
    store.root.write(name, store.root.read(name).replace(b"stage-", b"stagf-"))
    with pytest.raises(BadInput, match=f"{record.id}.json is damaged"):
        gc(store)
    assert held(store) == [1, 2]


def test_collectors_at_once_beside_a_writer_lose_nothing(store):
    run(store, range(100, 110))
    run(store, range(20))

    def collect():
        while not writer.done():
            gc(store)

    with ThreadPoolExecutor(3) as pool:
        writer = pool.submit(run, store, range(20, 60), out="b", state="started")
        for future in [pool.submit(collect), pool.submit(collect), writer]:
            future.result()
    gc(store)
    assert held(store) == list(range(60))
    assert len(list_runs(store)) == 2


def test_a_kept_run_then_computes_and_reads_nothing(store, tmp_path):
    data = write_dataset(tmp_path / "data", 6)
    job = {"out": tmp_path / "out", "store": store.root.url, "report": True}
    run_directly(data, methods=["ft", "ocltp"], light=[1, 2], **job)
    (data / "images/0000.png").unlink()
    (data / "masks/0000.png").unlink()
    first = run_directly(data, methods=["ocltp"], light=[0.5, 1], **job).scores
    assert gc(store).rows_dropped
    assert not list(store.root.list("commits", skip=lambda shelf: not shelf.startswith("ft-")))
    packs = set(store.root.list("commits"))
    again = run_directly(data, methods=["ocltp"], light=[0.5, 1], **job)
    assert set(store.root.list("commits")) == packs
    assert again.scores.equals(first)
