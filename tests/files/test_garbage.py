"""What `gc` drops, and what it spares."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from storage.cache import Store, load_index, save_index
from storage.cache.garbage import UNCOMMITTED_GRACE, collect_garbage, drop_unused_images
from storage.cache.records import RunRecord, list_runs
from storage.errors import BadInput
from storage.parts import all_parts, overlap
from tests.jobs import run_directly, write_dataset
from tests.shelves import SHELF, contents, expected, keys, put

EMPTY = {"saliency-store.json", "zarr.json", "packs/zarr.json"}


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


def run_in_parts(store, depth, needs, *, out="a", state="finished", unfinished=()):
    """Leave the records of a run that needs these numbers in these parts."""
    record = RunRecord(out, time.time(), state=state, shelves={SHELF: ["image"]}, depth=depth)
    record.save(store)
    for part in set(all_parts(depth)).difference(unfinished):
        record.save_key_parts(store, {"image": keys(needs[part])} if part in needs else {}, part)
    return record


def gc(store, *, later=0, **options):
    return collect_garbage(store, now=time.time() + later, **options)


def held(store, part=""):
    found = contents(store.shelf(SHELF), [part])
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
    assert {entry.name for entry in store.root.list()} == EMPTY


@pytest.mark.parametrize("depth", range(3))
def test_a_run_knows_its_parts_that_overlap_another(depth):
    for part in ("", "2", "20", "203"):
        overlapping = RunRecord("a", 0, depth=depth).overlapping(part)
        assert overlapping == [own for own in all_parts(depth) if overlap(own, part)]


@pytest.mark.parametrize("collect", [gc, lambda store: drop_unused_images(store, ["stage"])])
def test_a_part_keeps_what_overlapping_parts_need_or_may_need(store, collect):
    shelf, parts = store.shelf(SHELF), ["", "1", "12", "2", "30"]
    for part in parts:
        put(shelf, [1, 2, 3], part)
        save_index(shelf, part)
    killed = run_in_parts(store, 1, {"1": [1], "2": [2]}, state="started", unfinished=["3"])
    collect(store)
    assert [held(store, part) for part in parts] == [[1, 2, 3], [1], [1], [2], [1, 2, 3]]
    killed.save_key_parts(store, {"image": keys([])}, "3")
    collect(store)
    assert [held(store, part) for part in parts] == [[1, 2], [1], [1], [2], []]
    indexes = {entry.name for entry in store.root.list("index")}
    assert indexes == set(map(shelf.index_file, parts[:-1]))
    store.root.write(shelf.marker_file(*shelf.committed("12")), b"only the index has its keys")
    assert load_index(shelf, ["12"]).keys.tolist() == keys([1]).tolist()
    gc(store, since=time.time())
    assert {entry.name for entry in store.root.list()} == EMPTY


def test_only_a_run_that_may_be_live_keeps_its_scratch_files(store):
    states = ["started", "finished", "failed", "started"]
    run_ids = [run_in_parts(store, 0, {}, state=state).id for state in states]
    for folder in (*run_ids, "mine"):
        store.root.write(f"scratch/{folder}/spill/1", b"")
    gc(store, dry_run=True)
    assert len(list(store.root.list("scratch"))) == 5
    gc(store)
    assert {e.name.split("/")[1] for e in store.root.list("scratch")} == {run_ids[-1], "mine"}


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
    store.root.delete([store.shelf(SHELF).marker_file(uncommitted)])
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
    store.root.delete([store.shelf(SHELF).marker_file(uncommitted)])
    folders = {entry.name.rpartition("/")[0] for entry in store.root.list()}
    folders |= {"packs", f"packs/{SHELF}", "commits", f"index/{SHELF}", "packs/mine/values"}
    names = ["notes.json", "mine.npz", ".download.partial", "c.1"]
    own = {f"{folder}/{name}".lstrip("/") for folder in folders for name in names}
    for name in own:
        store.root.write(name, b"mine")
    gc(store, since=time.time(), later=UNCOMMITTED_GRACE + 5)
    assert {entry.name for entry in store.root.list()} == own | EMPTY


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
