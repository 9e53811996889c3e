import os
import pickle
import runpy
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import cloudpickle
import cv2
import numpy as np
import pytest

from saliency_tasks import detect
from saliency_tasks.detection import IMAGE
from saliency_tasks.registry import build_method, list_methods, method_parameters

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)

# Each gives the number in weights.npy, which it finds in a way of its own.
LOADERS = {
    "at import": "W = np.load('weights.npy')\ndef level(): return W",
    "beside": "def level(): return np.load(Path(__file__).with_name('weights.npy'))",
    "computed name": "@cache\ndef level(): return np.load('weights.' + 'NPY'.lower())",
    "sibling": "from parts.helper import level",
    "late import": "def level():\n from parts import helper\n return helper.level()",
}
HEAD = "import numpy as np\nfrom functools import cache\nfrom pathlib import Path\n"
PREDICT = "\ndef predict(image, needs=None):\n return np.full(image.shape[:2], level(), np.uint8)\n"

NOTEBOOK = """
import dataclasses, enum, functools, threading
import numpy as np
import helper

LOCK, WORDS, UNUSED = threading.Lock(), {"a", "b", "c", "d"}, object()
Mode = enum.Enum("Mode", "ON OFF")

@functools.cache
def weights():
    return np.load("weights.npy")

@dataclasses.dataclass
class Net:
    bias: np.ndarray
    mode: Mode = Mode.ON

    def __call__(self, image):
        with LOCK:
            level = weights() + helper.offset() + len(WORDS) + self.bias.sum()
        return np.full(image.shape[:2], level, np.uint8)

net = Net(np.ones(2))
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.chdir(folder)
    np.save("weights.npy", 10)
    return folder


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def write_model(loader):
    write("mine.py", HEAD + LOADERS[loader] + PREDICT)
    write("parts/__init__.py", "")
    write("parts/helper.py", HEAD + "def level(): return np.load('weights.npy') + 0")


def stage(method, **params):
    return build_method(method, IMAGE, **params)


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return result.stdout.split()


def on_worker(home, pickles, *, bare=True):
    """The first pixel of each stage's map, in a process elsewhere. A bare one lacks the files."""
    os.chdir(home.parent)
    if bare:
        shutil.rmtree(home)
    Path("stages").write_bytes(pickle.dumps((pickles, PIXELS)))
    script = """
import pickle
pickles, pixels = pickle.load(open("stages", "rb"))
stages = [pickle.loads(each) for each in pickles]
print(*(stage(pixels)[0, 0] for stage in stages * 2))
"""
    levels = list(map(int, python(script)))
    assert levels[: len(pickles)] == levels[len(pickles) :]
    return levels[: len(pickles)]


@pytest.mark.parametrize("method", ["mine.py:predict", "mine:predict"])
@pytest.mark.parametrize("loader", LOADERS)
def test_new_weights_give_a_new_recipe_and_new_maps(home, loader, method):
    write_model(loader)
    before = stage(method)
    assert before(PIXELS)[0, 0] == 10
    write("notes.txt", "no part of the model")
    assert stage(method) == before
    np.save("weights.npy", 20)
    assert stage(method) != before
    assert stage(method)(PIXELS)[0, 0] == 20


@pytest.mark.parametrize("loader", ["sibling", "late import"])
def test_an_edit_of_a_helper_that_keeps_its_size_is_seen(home, loader):
    write_model(loader)
    before = stage("mine.py")
    write("parts/helper.py", Path("parts/helper.py").read_text().replace("+ 0", "+ 1"))
    assert stage("mine.py") != before
    assert stage("mine.py")(PIXELS)[0, 0] == 11
    assert "parts" not in sys.modules


def test_files_that_the_trial_cannot_see_are_found_in_the_source(home):
    source = "import cv2\ndef level(): return cv2.imread('level.png')[0, 0, 0]"
    write("mine.py", HEAD + source + PREDICT)
    for level in (3, 4):
        cv2.imwrite("level.png", np.uint8([[level]]))
        assert stage("mine.py")(PIXELS)[0, 0] == level


def test_what_a_model_writes_is_not_part_of_it_and_it_loads_once(home):
    source = "open('loads.txt', 'a').write('x')\ndef level(): return 7"
    write("mine.py", HEAD + source + PREDICT)
    first = stage("mine.py")
    copies = [pickle.loads(cloudpickle.dumps(first)) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert {int(each[0, 0]) for each in pool.map(lambda copy: copy(PIXELS), copies)} == {7}
    assert Path("loads.txt").read_text() == "x"
    assert stage("mine.py") == first


def test_a_recipe_does_not_depend_on_the_folder(home, monkeypatch):
    write_model("sibling")
    before = stage("mine.py")
    monkeypatch.chdir(home.rename(home.with_name("moved")))
    assert stage(f"{Path.cwd()}/mine.py:predict") == before


def test_models_with_equal_file_names_run_side_by_side_on_a_bare_worker(home):
    pickles = []
    for level, loader in enumerate(LOADERS):
        write_model(loader)
        np.save("weights.npy", level)
        for method in ("mine.py", "mine:predict"):
            pickles.append(cloudpickle.dumps(stage(method, needs="weights.npy")))
    assert on_worker(home, pickles) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("loader", LOADERS)
def test_a_worker_that_shares_the_disk_finds_files_that_were_not_sent(home, loader):
    write_model(loader)
    assert on_worker(home, [cloudpickle.dumps(stage("mine.py"))], bare=False) == [10]


@pytest.mark.parametrize("secrets", [".env", "settings.ini", "net/.env"])
@pytest.mark.parametrize("form", ["mine.py", "mine:predict", "live"])
def test_a_file_that_a_model_only_reads_is_hashed_but_never_sent(home, form, secrets):
    write("net/config.json", "part of the weights")
    write("mine.py", f"{HEAD}def level(): return len(open({secrets!r}).read()){PREDICT}")
    method = runpy.run_path("mine.py", run_name="cell")["predict"] if form == "live" else form
    recipes = set()
    for secret in ("KEY=HUSH1", "KEY=HUSH2"):
        write(secrets, secret)
        built = stage(method, needs="net")
        assert built(PIXELS)[0, 0] == len(secret)
        assert b"part of the weights" in (sent := cloudpickle.dumps(built))
        assert b"HUSH" not in sent
        recipes.add(built.recipe)
    assert len(recipes) == 2


@pytest.mark.parametrize("form", ["absolute", "relative", "in a list"])
def test_a_bare_worker_finds_a_path_among_the_parameters(home, form):
    source = "def predict(image, at):\n return np.full((6, 9), np.load(np.ravel(at)[0]), np.uint8)"
    write("mine.py", HEAD + source)
    path = "weights.npy" if form == "relative" else str(home / "weights.npy")
    built = stage("mine.py", at=[path] if form == "in a list" else path)
    assert on_worker(home, [cloudpickle.dumps(built)]) == [10]


def test_a_loaded_model_leaves_the_imported_modules_alone(home, monkeypatch):
    source = "import sys\ndef level(): return sys.modules.get('marker') is not None"
    write("mine.py", HEAD + source + PREDICT)
    write("marker.py", "")
    monkeypatch.syspath_prepend(home)
    import_module("marker")
    built = stage("mine.py")
    assert [built(PIXELS)[0, 0] for _ in range(3)] == [1, 1, 1]
    del sys.modules["marker"]


@pytest.mark.parametrize("ending", ["", "os._exit(0)", "os.killpg(0, 9)"])
def test_the_copy_of_a_models_files_goes_however_its_process_ends(home, tmp_path, ending):
    write("mine.py", "def predict(image, weights): return image[..., 0]")
    (temporary := tmp_path / "tmp").mkdir()
    script = f"""
import os, numpy, saliency_tasks
saliency_tasks.detect(numpy.zeros((2, 2, 3), "uint8"), "mine.py", weights="weights.npy")
print(*os.listdir(os.environ["TMPDIR"]), flush=True)
{ending}
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"TMPDIR": str(temporary)},
        capture_output=True,
        start_new_session=True,
    )
    assert done.stdout.startswith(b"saliency-model-"), done.stderr
    assert not list(temporary.iterdir())


def test_a_class_takes_its_parameters_and_declared_weights(home):
    source = """
class Net:
    def __init__(self, weights, times=1, tag=""):
        self.level = np.load(weights) * times + len(tag)
    def __call__(self, image):
        return np.full(image.shape[:2], self.level, np.uint8)
"""
    write("mine.py", HEAD + source)
    built = stage("mine.py:Net:weights=weights.npy,times=3,tag=12")
    assert built == stage("mine.py:Net", weights=home / "weights.npy", times=3, tag="12")
    with pytest.raises(ValueError, match="did you mean 'times'"):
        stage("mine.py:Net:weights=weights.npy,time=3")
    assert on_worker(home, [cloudpickle.dumps(built)]) == [32]


def test_a_notebooks_object_has_one_recipe_in_any_process_and_takes_its_modules_along(home):
    write("helper.py", "def offset(): return 100")
    script = f"""{NOTEBOOK}
import cloudpickle
from saliency_tasks.registry import Stage, build_method
built = build_method(net, Stage("image"))
print(built.recipe, build_method(net, Stage("image")).recipe, cloudpickle.dumps(built).hex())
"""
    first, second = (python(script, PYTHONHASHSEED=seed) for seed in "12")
    assert len({*first[:2], *second[:2]}) == 1
    Path("helper.py").unlink()
    assert on_worker(home, [bytes.fromhex(first[2])], bare=False) == [116]


def test_a_live_objects_recipe_follows_all_that_it_uses(home, monkeypatch):
    write("helper.py", "def offset(): return 100")
    write("notebook.py", NOTEBOOK)
    monkeypatch.syspath_prepend(home)
    net = runpy.run_path("notebook.py", run_name="cell")["net"]
    names = type(net).__call__.__globals__
    edits = [
        lambda: net.bias.fill(2),
        lambda: names.update(WORDS={"a"}),
        lambda: setattr(names["helper"], "offset", lambda: 50),
        lambda: np.save("weights.npy", 20),
    ]
    recipes = [stage(net).recipe]
    for edit in edits:
        edit()
        recipes.append(stage(net).recipe)
    names["UNUSED"] = 1
    assert stage(net).recipe == recipes[-1]
    assert len(set(recipes)) == 5
    assert pickle.loads(cloudpickle.dumps(stage(net)))(PIXELS)[0, 0] == 75
    assert type(net).__call__.__globals__ is names  # loading the copy left the class alone
    del sys.modules["helper"]


def test_a_closure_is_called_itself_and_its_map_is_not_stretched():
    def constant(level):
        return lambda image: np.full((1, *image.shape[:2]), level) + image[..., 0] / 1e6

    assert stage(constant(0.2)) == stage(constant(0.2)) != stage(constant(0.4))
    assert (detect(PIXELS, constant(0.2)) == np.float32(0.2)).all()
    seen = []
    detect(PIXELS, lambda image: seen.append(image.shape) or image[..., 0])
    assert seen == [PIXELS.shape]


def test_an_unpicklable_object_serves_detect_but_not_workers():
    held = threading.local()

    def predict(image):
        return held and image[..., 0]

    assert detect(PIXELS, predict) == pytest.approx(PIXELS[..., 0] / 255)
    with pytest.raises(ValueError, match="predict cannot be sent to workers"):
        cloudpickle.dumps(stage(predict))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros((9, 6)), r"has shape \(9, 6\), but the image's is \(6, 9\)"),
        (np.full((6, 9), np.nan), "holds NaN"),
        (np.full((6, 9), 2.0), "spans 2 to 2"),
        (None, "is not an array but NoneType"),
    ],
)
def test_a_bad_map_names_its_model(result, message):
    def wrong(image):
        return result

    with pytest.raises(ValueError, match=f"model wrong {message}"):
        detect(PIXELS, wrong)


@pytest.mark.parametrize(
    ("source", "method", "message"),
    [
        ("", "other.py:predict", "does not exist: .*other.py"),
        ("", "absent.module:predict", "No module named 'absent'"),
        ("def predict(image): ...", "mine.py:predikt", "did you mean 'predict'"),
        ("def predict(image): ...", "mine.py:predict:weights=no.npy", "weights .* do not exist"),
        ("def predict(image): ...", "mine.py:predict:weights=mine.py", "no parameter 'weights'"),
        ("predict = 3", "mine.py", "not callable"),
        ("\n1 / 0", "mine.py", "at mine.py, line 2: ZeroDivisionError"),
        ("def (", "mine.py", "SyntaxError"),
        ("raise SystemExit(2)", "mine.py", "SystemExit"),
    ],
)
def test_a_model_that_cannot_load_says_why(home, source, method, message):
    write("mine.py", source)
    with pytest.raises(ValueError, match=message):
        stage(method)


def test_plug_ins_are_listed_and_built(tmp_path, monkeypatch):
    source = """
import numpy as np
from saliency_tasks.stage import Stage
def red(image): return image[..., 0]
def pick(image, channel, invert): return image[..., channel] ^ np.uint8(255 * invert)
def build(image: Stage, *, channel: int = 1, invert: bool = True) -> Stage:
    return Stage("plane", pick, (image,), {"channel": channel, "invert": invert})
"""
    (site := tmp_path / "site-packages").mkdir()
    write(site / "planes.py", source)
    write(site / "planes-1.dist-info/METADATA", "Name: planes\nVersion: 1")
    points = "[saliency.methods]\nred = planes:red\nplane = planes:build"
    write(site / "planes-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(site)
    assert {"red", "plane"} < list_methods().keys()
    assert method_parameters("plane") == {"channel": 1, "invert": True}
    np.testing.assert_equal(stage("red")(PIXELS), PIXELS[..., 0])
    np.testing.assert_equal(stage("plane:channel=2,invert=false")(PIXELS), PIXELS[..., 2])
    script = "from saliency_tasks.registry import *; from saliency_tasks.detection import IMAGE\n"
    script += "print(build_method('red', IMAGE).recipe)"
    assert python(script, PYTHONPATH=str(site)) == [stage("red").recipe]
    write(site / "planes.py", source.replace("[..., 0]", "[..., 1]"))
    assert python(script, PYTHONPATH=str(site)) != [stage("red").recipe]


def test_models_load_beside_something_that_only_poses_as_a_module(tmp_path, monkeypatch):
    class Library:  # as cffi's are
        __slots__ = ()
        __class__ = type(sys)

    monkeypatch.setitem(sys.modules, "compiled.lib", Library())
    (tmp_path / "mine.py").write_text(f"{HEAD}def level(): return 255{PREDICT}")
    assert detect(PIXELS, f"{tmp_path}/mine.py:predict").min() == 1
