"""Settings as people write them."""

import pytest

from flows.errors import BadSettings
from flows.settings import dump_job, load_job, make_job
from flows.settings.values import parse_levels
from saliency_tasks import detect

CLEAN = """\
images = "data/new/test"
methods = ["ft", "models/mine.py:predict", { method = "fused", weights = "fit/best.npz" }]
light = "0.5,1"
save_maps = true
"""


@pytest.fixture
def load(tmp_path):
    def load_text(text, **overrides):
        (tmp_path / "night.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return make_job(tmp_path / "night.toml", **overrides)

    return load_text


def test_paths_start_at_the_file(load, tmp_path):
    job = load(CLEAN)
    assert job.datasets[0].images == f"{tmp_path}/data/new/test"
    assert job.methods[1].method == f"{tmp_path}/models/mine.py:predict"
    assert job.methods[2].params == {"weights": f"{tmp_path}/fit/best.npz"}
    assert (job.out, job.store) == (f"{tmp_path}/runs/night", f"{tmp_path}/runs/night/store")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('"', "'").replace("/", "\\"),
        CLEAN.replace("/", "\\\\"),
        CLEAN.replace("save_maps", "save-maps"),
        CLEAN.replace('"0.5,1"', "[0.5, 1]"),
        CLEAN.replace('"0.5,1"', '"0.5 : 1 : 0.5"'),
    ],
)
def test_other_spellings_give_the_same_job(load, text):
    assert load(text) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (r'images = "data\new\test"', "backslashes.*single quotes"),
        (r'images = "C:\Users\me"', "line 1.*single quotes"),
        ('images = "a"\nmethods = "models\\net.onnx"', "backslashes.*single quotes"),
        ("images = \u201cdata\u201d", "curly quotes"),
        ('images\xa0= "data"', r"U\+00A0"),
        ("images = data", "needs quotes"),
        ('images = "data"'.encode("utf-16"), "save it as UTF-8"),
        ("", 'add images = "FOLDER"'),
        ('image = "a"', "did you mean 'images'"),
        ('images = "a"\nmethod = "ft"', "did you mean 'methods'"),
        ('[[datasets]]\nimages = "a"\nmask = "b"', "did you mean 'masks'"),
        ('images = "a"\nqualty = 5', "did you mean 'quality'"),
        ('images = "a"\nstyle = { trim = true }', "unknown key 'style'"),
        ('images = "a"\nquality = "high"', "toml: quality: .*integer"),
        ('images = "a"\ncrop = 2', "crop: give aspect ratios"),
        ('images = "a"\nlimit = 0', "limit: .*greater than 0"),
        ('images = "a"\nlighting = { gama = 2 }', "unknown kind of light 'gama'"),
        ('images = "a"\nlight = "0:1e999999999:1"', "cannot read"),
        ('images = "a"\nmethods = ["ft", "ft"]', "two methods are called 'ft'"),
        ('images = "a"\nmethods = [{ method = "ft", name = "../up" }]', "cannot name a folder"),
        ('images = "a"\nstore = "night.toml/store"', "store: .* is a file"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(BadSettings, match=message):
        load(text)


def test_flags_override_the_file_and_start_here(load, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    job = load(CLEAN + "workers = 2", out="b", masks="gt", light="2", scheduler="tcp://127.0.0.1:1")
    assert (job.out, job.store) == (f"{here}/b", f"{here}/b/store")
    assert (job.datasets[0].masks, job.light, job.workers) == (f"{here}/gt", [2], None)
    assert job.methods == load(CLEAN).methods
    assert load(CLEAN + 'store = "cache"', out="b").store == f"{tmp_path}/cache"
    assert make_job(job, limit=3) == job.model_copy(update={"limit": 3})


def test_a_written_job_reads_back_equal(load, tmp_path):
    job = load(CLEAN + 'crop = "1:1, 16:9"\n[lighting]\ngamma = 2\n[slurm]\njobs = 3')
    (tmp_path / "again.toml").write_text(dump_job(job))
    assert load_job(tmp_path / "again.toml") == job


@pytest.mark.parametrize(
    ("text", "name", "params"),
    [
        ("mine.py:Net:size=352,as=Ours,name=vgg", "Ours", {"size": "352", "name": "vgg"}),
        ("ft:as=FT (2009)", "FT (2009)", {}),
        ("maps:/published/HS:as=Yan 2013", "Yan 2013", {"folder": "/published/HS"}),
    ],
)
def test_a_method_is_named_in_its_text_and_reads_back(text, name, params, tmp_path):
    job = make_job("a", methods=text)
    assert (job.methods[0].name, job.methods[0].params) == (name, params)
    (tmp_path / "again.toml").write_text(dump_job(job))
    assert load_job(tmp_path / "again.toml").methods == job.methods


def test_the_look_of_pictures_is_overridden_key_by_key(load):
    style = load(CLEAN + 'size = "20x10"\ntrim = true\nquality = 50', quality=60).style
    assert (style.size, style.trim, style.quality) == (("20x10",), True, 60)


def test_a_callable_is_written_only_where_it_can_be_found():
    assert "detection.py:detect" in dump_job(make_job("a", methods=detect))
    assert __file__ not in dump_job(make_job("a", methods=lambda image: image))


def test_a_range_is_inclusive_and_exact():
    assert parse_levels("0.1:2.0:0.1") == [step / 10 for step in range(1, 21)]
    assert parse_levels("1, 0.5:1.6:0.5,") == [1, 0.5, 1.5]
