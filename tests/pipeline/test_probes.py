"""A change that no recipe shows is still computed again, and rounding is not."""

import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from threading import Barrier

import cv2
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from flows import open_run
from flows.cli.app import exit_status
from flows.clusters.local import LocalWorkers
from flows.commands.job_run import JobRun
from flows.commands.plan import describe_plan
from flows.engine.workers import Threads
from flows.errors import RunFailed
from flows.graph.probes import Probe
from flows.graph.stages import IMAGE
from flows.settings import make_job
from saliency_tasks.stage import Stage
from storage.cache.editions import ProbeRecords
from tests.clusters import Notes
from tests.jobs import picture, run_directly, write_dataset

HEAD = "import os, numpy as np\nfrom concurrent.futures import ThreadPoolExecutor\n"
PLANE = "int(os.environ['PLANE'])"
# Each gives the plane that `choose` sets, by a way that no hash sees.
UNSEEN = {
    "variable": f"def predict(image): return image[..., {PLANE}]",
    "variable at import": f"N = {PLANE}\ndef predict(image): return image[..., N]",
    "file in a thread": """
def predict(image):
    with ThreadPoolExecutor() as pool:
        return image[..., pool.submit(lambda: int(open('plane').read())).result()]""",
    "library": "import picking\ndef predict(image): return picking.pick(image)",
    "large images only": f"def predict(image): return image[..., {PLANE} * (len(image) != 96)]",
    "refuses small images": f"""
def predict(image):
    assert len(image) not in range(60, 200)
    return image[..., {PLANE}]""",
    "takes one size": f"""
def predict(image):
    assert image.shape == (48, 64, 3)
    return image[..., {PLANE}]""",
}


class NoWorkers(Threads):
    def start(self):
        raise AssertionError("the run asked for workers")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("data", 3)


@pytest.fixture
def choose(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def choose(plane):
        monkeypatch.setenv("PLANE", str(plane))
        Path("plane").write_text(str(plane))
        (site / "picking.py").write_text(f"def pick(image): return image[..., {plane}]")
        monkeypatch.delitem(sys.modules, "picking", raising=False)

    choose(0)
    return choose


def model(source):
    Path("mine.py").write_text(HEAD + source)
    return "mine.py:predict"


def run(methods, **settings):
    return run_directly("data", methods=methods, **{"out": "out", **settings})


def work(result):
    computed = result.details["computed"]
    return {name: computed[name] for name in computed.keys() - {"load", "relight", "mask.prepare"}}


def why(methods, **settings):
    plan = describe_plan(make_job("data", methods=methods, out="out", **settings))
    return {row["stage"]: row["why"] for row in plan["stages"]}


def plane_of(result):
    saliency = np.rint(result.map("0001") * 255)
    (plane,) = (n for n in range(3) if np.array_equal(saliency, picture(1)[0][..., n]))
    return plane


def files(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("change", UNSEEN)
def test_a_changed_model_is_computed_again_and_the_earlier_one_is_not(choose, change):
    methods = [model(UNSEEN[change]), "ft"]
    first = run(methods)
    assert work(run(methods)) == {}
    choose(2)
    second = run(methods)
    assert (work(second), plane_of(second)) == ({"predict": 3, "evaluate": 3}, 2)
    assert work(run(methods)) == {}
    choose(0)
    back = run(methods)
    assert (work(back), plane_of(back)) == ({}, 0)
    assert_frame_equal(back.scores, first.scores, check_exact=True)


def test_all_that_follows_a_change_is_computed_again_and_plan_says_why(choose):
    methods = [model(UNSEEN["variable"]), "mean:of=ft+mine.py:predict"]
    settings = {"boxes": True, "save_maps": True}
    run(methods, **settings)
    stored = files("out/store")
    choose(2)
    reasons = why(methods, **settings)
    assert "answers otherwise on the probe pictures" in reasons["predict"]
    assert files("out/store") == stored
    expected = {"predict": 3, "mean": 3, "evaluate": 6, "boxes": 6, "save": 6}
    assert work(run(methods, **settings)) == expected
    assert expected.keys() <= reasons.keys()
    assert stored < files("out/store")
    saved = cv2.imread("out/maps/predict/1/0001.png", cv2.IMREAD_GRAYSCALE)
    np.testing.assert_equal(saved, picture(1)[0][..., 2])


@pytest.mark.parametrize("today", [0, 1])
def test_export_and_report_keep_to_their_own_run(choose, today):
    method = model(UNSEEN["variable"])
    run(method, out="red", store="store")
    choose(2)
    run(method, out="blue", store="store", report=True)
    report = Path("blue/report.html").read_text()
    choose(today)
    assert [plane_of(open_run(out)) for out in ("red", "blue")] == [0, 2]
    assert exit_status(["export", "blue", "-w", "maps"]) == 0
    exported = cv2.imread("blue/exports/maps/predict/1/0001.png", cv2.IMREAD_GRAYSCALE)
    np.testing.assert_equal(exported, picture(1)[0][..., 2])
    assert exit_status(["report", "blue"]) == 0
    assert Path("blue/report.html").read_text() == report


def test_a_map_that_was_not_kept_is_not_made_by_a_changed_model(choose):
    run(model(UNSEEN["variable"]), keep="scores")
    choose(2)
    with pytest.raises(RunFailed, match="predict answers otherwise"):
        open_run("out").map("0001")
    choose(0)
    assert plane_of(open_run("out")) == 0


@pytest.mark.parametrize(
    ("edited", "edit", "expected"),
    [
        ("saliency_tasks.methods.ft.to_map", np.sqrt, {"ft": 6, "evaluate": 6}),
        ("saliency_tasks.metrics.evaluation.s_measure", None, {"evaluate": 6}),
        ("saliency_tasks.lighting.gain.gain", np.flipud, {"ft": 3, "evaluate": 3}),
        ("flows.graph.stages.working_image", np.flipud, {"ft": 6, "evaluate": 6}),
    ],
)
def test_a_built_in_stage_edited_with_no_new_version(edited, edit, expected, monkeypatch):
    settings = {"light": "0.5,1", "keep": "pixels"}
    first = run("ft", **settings)
    with monkeypatch.context() as patch:
        original = resolve_name(edited)
        if edit:
            patch.setattr(edited, lambda given, *rest: edit(original(given, *rest)).astype("uint8"))
        else:
            patch.setattr(edited, lambda *given: original(*given) * 1.001)
        changed = run("ft", **settings)
        assert work(changed) == expected
        assert not changed.scores.equals(first.scores)
        fresh = run("ft", **settings, out="fresh")
        assert_frame_equal(changed.scores, fresh.scores, check_exact=True)
    np.testing.assert_equal(open_run("out").map("0001", light=0.5), fresh.map("0001", light=0.5))
    assert work(run("ft", **settings)) == {}


def test_a_new_method_does_not_inherit_an_outdated_stage_that_it_shares(monkeypatch):
    from saliency_tasks.superpixels import clustering

    run("ocltp.rgb")
    slico = clustering.slico
    monkeypatch.setattr(clustering, "slico", lambda image, count: slico(image, count=count // 2))
    assert work(run("ocltp.hsl"))["superpixels"] == 3


def test_rounding_discards_nothing_but_a_small_change_does(monkeypatch):
    source = """
def predict(image):
    noise = np.random.default_rng().uniform(-1, 1, image.shape[:2]) * float(os.environ['NOISE'])
    return (image.mean(axis=2) / 255 + noise).clip(0, 1) ** float(os.environ['POWER'])"""
    for noise, power, computed in [(0, 1, 3), (0.002, 1, 0), (0, 1.03, 3)]:
        monkeypatch.setenv("NOISE", str(noise))
        monkeypatch.setenv("POWER", str(power))
        assert work(run(model(source))).get("predict", 0) == computed


@pytest.mark.parametrize(
    ("source", "note"),
    [
        ("def predict(image): return np.random.rand(*image.shape[:2])", "gives random results"),
        (
            "def predict(image):\n assert image.min() > 50\n return image[..., 0]",
            "fails on every probe picture",
        ),
    ],
)
def test_a_model_that_cannot_be_compared_is_never_reused(source, note):
    methods = [model(source), "ft"]
    first = run(methods)
    saliency = first.map("0001")
    assert "never reused" in why(methods)["predict"]
    assert work(run(methods, out="other", store="out/store")) == {"predict": 3, "evaluate": 3}
    np.testing.assert_equal(open_run("out").map("0001"), saliency)
    with JobRun(make_job("data", methods=methods, out="out"), [notes := Notes()], Threads()) as job:
        job.prepare()
    assert any(f"predict {note}" in line for line in notes)


def test_worker_processes(choose):
    """One cluster's start is shared by three models that only processes can show."""
    Path("odd.py").write_text(f"""{HEAD}
LEVELS = np.random.default_rng().permutation(256).astype('uint8')
def untrained(image): return LEVELS[image[..., 0]]
def fragile(image): return os._exit(1) if len(image) == 512 else image[..., 0]
""")
    source = f"def predict(image): return image[..., 2 * (os.getpid() != {os.getpid()})]"
    methods = [model(source), "odd.py:untrained", "odd.py:fragile"]
    elsewhere = run(methods, workers=LocalWorkers(2))
    assert elsewhere.failures.empty
    assert plane_of(elsewhere) == 2
    here = run(methods[:2])
    assert (work(here), plane_of(here)) == ({"predict": 3, "untrained": 3, "evaluate": 6}, 0)


def test_a_worker_unlike_the_one_that_was_asked_stores_nothing(choose):
    method = model(UNSEEN["variable"])
    with JobRun(make_job("data", methods=[method, "ft"], out="out"), workers=Threads()) as job:
        job.prepare()
        choose(2)
        assert all("predict answers otherwise" in r for r in job.compute().failures.reason)
    choose(0)
    again = run([method, "ft"])
    assert (work(again), plane_of(again)) == ({"predict": 3, "evaluate": 3}, 0)


def test_only_the_workers_can_vouch_for_a_model(choose):
    methods = [model(UNSEEN["variable"]), "ft"]
    run(methods)
    run("ft", workers=NoWorkers())
    with pytest.raises(AssertionError, match="asked for workers"):
        run(methods, workers=NoWorkers())


def test_two_editions_that_claim_an_empty_shelf_at_once_do_not_mix(choose, monkeypatch):
    method, write, both = model(UNSEEN["variable"]), ProbeRecords.write, Barrier(2)
    jobs = [
        JobRun(make_job("data", methods=method, out=out, store="store"), workers=Threads())
        for out in "ab"
    ]

    def racing(records, name, answers):
        if name.startswith("first") and "predict" in records._folder.url:
            choose(2)  # this run has its answers, and the other may now get its own
            both.wait()
        write(records, name, answers)

    monkeypatch.setattr(ProbeRecords, "write", racing)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(jobs[0].prober.settle)
        while not (both.n_waiting or first.done()):
            time.sleep(0.01)
        (blue,), (red,) = jobs[1].prober.settle(), first.result()
    assert red.map.recipe != blue.map.recipe


def test_a_damaged_record_is_trusted_for_nothing(choose):
    method = model(UNSEEN["variable"])
    run(method)
    (record,) = Path("out/store/probes").glob("predict-*/*")
    record.write_bytes(record.read_bytes()[:-1])
    choose(2)
    assert plane_of(run(method)) == 2
    assert work(run(method)) == {}


@pytest.mark.parametrize("given", ["checkpoint/levels", "checkpoint"])
def test_a_path_among_the_parameters_is_hashed(given):
    """The change is too small for the probes, and the file is opened by compiled code."""
    source = """import cv2
def predict(image, checkpoint):
    path = os.path.join(checkpoint, 'levels') if os.path.isdir(checkpoint) else checkpoint
    return cv2.imread(path)[0, :, 0][image[..., 0]]"""
    method = f"{model(source)}:checkpoint={given}"
    levels = np.arange(256, dtype=np.uint8)[None]
    for weights in (levels, levels | 1):
        shutil.rmtree("checkpoint", ignore_errors=True)
        Path("checkpoint").mkdir()
        cv2.imencode(".png", weights)[1].tofile("checkpoint/levels")
        saliency = np.rint(255 * run(method).map("0001"))
        np.testing.assert_equal(saliency, weights[0][picture(1)[0][..., 0]])


def test_a_folder_that_a_model_writes_to_is_no_part_of_it():
    source = """
def predict(image, debug):
    np.save(f'{debug}/{image.sum()}', image)
    return image[..., 0]"""
    Path("dumps").mkdir()
    run(method := f"{model(source)}:debug=dumps")
    assert work(run(method)) == {}


def test_a_stage_that_magnifies_rounding_may_say_so():
    """So may one after it. Here one value in 20 moves by 8 levels, as at the edges of an object."""
    steady = Stage("steady", np.copy, (IMAGE,))
    after = Stage("after", np.copy, (replace(steady, rounding=1),))
    values = np.full(1000, 100, np.uint8)
    moved = values + np.uint8(8) * (np.arange(1000) % 20 == 0)
    assert Probe(steady).distance({"": moved}, {"": values}) > 1
    assert Probe(after).distance({"": moved}, {"": values}) < 1
