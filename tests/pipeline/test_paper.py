"""The main table, the comparison figure, the breakdown and `compare`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from flows import compare_runs, open_run, report_runs
from flows.cli.app import exit_status
from flows.commands.score import score_folders
from flows.engine import scanning
from flows.errors import BadSettings, RunFailed
from flows.report.breakdown import breakdown_of
from flows.report.comparison import compare
from flows.report.paper import figure
from flows.report.paper.formats import to_latex, to_markdown
from flows.report.paper.main_table import MainTable
from flows.report.paper.tables import DASH, ranked, tables_of
from flows.results.scored_runs import open_scored
from flows.settings import make_job
from saliency_tasks import score
from storage.decoding import encode_png
from storage.folder import Folder
from tests.jobs import picture, run_directly, write_dataset

COUNT = 8


def write_maps(folder, shifts):
    """The masks, each moved sideways."""
    for number, shift in enumerate(shifts):
        moved = np.roll(picture(number)[1], shift, axis=1)
        Folder(folder).write(f"{number:04d}.png", encode_png(moved))
    return str(folder)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("paper")


@pytest.fixture(scope="module")
def run(root):
    """HS has maps for both data sets, and RC only for some images of the first."""
    write_maps(root / "published/HS/A", [1, 1, 1, 25, 1, 1, 1, 1])
    write_maps(root / "published/HS/B", [2] * 3)
    write_maps(root / "published/RC/A", [0] * 5)
    sets = [write_dataset(root / "A", COUNT), write_dataset(root / "B", 3)]
    methods = [f"maps:{root}/published/RC/A", "ft", f"maps:{root}/published/HS/{{dataset}}"]
    return run_directly(sets, methods=methods, out=root / "run", save_maps=True)


@pytest.fixture(scope="module")
def scored(root, run):
    maps = write_maps(root / "mine/A", [3, 1, 1, 0, 1, 9, 1, 1])
    score_folders([maps], str(root / "A"), str(root / "scored"), stretch=True, metrics="dice")
    return root / "scored"


def test_the_table_joins_runs_and_scores_and_has_dashes(run, scored):
    table = MainTable(open_scored([run, scored]), ["mae"])
    assert table.rows == ["RC", "ft", "HS", "mine"]
    mae = run.summary.set_index(["method", "dataset"]).mae
    records = table.records()
    assert records[0] == {"method": "RC", "A mae": 0, "A n": 5, "B mae": None, "B n": None}
    assert [records[2]["A mae"], records[2]["B mae"]] == list(mae["HS"])
    markdown, latex = to_markdown(table.table()), to_latex(table.table())
    assert "| RC | 0.000\N{DAGGER} | \N{EN DASH} |" in markdown
    assert f"| mine | **{records[3]['A mae']:.3f}** |" in markdown
    assert f"| HS | <ins>{records[2]['A mae']:.3f}</ins> |" in markdown
    assert r"RC & 0.000\rlap{$^\dagger$} & -- \\" in latex
    assert "RC is scored on 5 of the 8 images of A." in latex


def test_ranks_go_by_what_is_printed():
    cells = ranked([0.9001, 0.8, None, 0.9004, 0.7], "s_measure")
    assert [cell.bold + 2 * cell.underlined for cell in cells] == [1, 2, 0, 1, 0]
    assert [cell.bold for cell in ranked([100.0, 9.0], "hce")] == [False, True]
    assert not ranked([0.5, None], "mae")[0].bold


def test_what_differs_between_runs_is_kept_apart(run, root, tmp_path):
    def table_with(**settings):
        job = {"methods": "ft", "out": tmp_path / "other", **settings}
        return MainTable(open_scored([run, run_directly(root / "A", **job)]))

    assert table_with().rows == ["RC", "ft", "HS"]
    assert list(table_with(limit=2).titles.values()) == ["A", "B", "A (first 2 of 8)"]
    assert {"ft (run)", "ft (other)"} < set(table_with(methods={"method": "sr", "name": "ft"}).rows)
    with pytest.raises(BadSettings, match="cannot share a table"):
        table_with(stretch=False)


def test_the_figure_shows_the_named_or_the_most_disputed_images(run, scored):
    table = MainTable(open_scored([scored, run]), methods=["HS", "mine"])
    assert [pick.key for pick in figure.picks_of(table, [])[:3]] == ["0003", "0005", "0000"]
    picks = figure.picks_of(table, ["A/0003", "0001.png"])
    assert [(p.column.dataset, p.key) for p in picks] == [
        ("A", "0003"),
        ("A", "0001"),
        ("B", "0001"),
    ]
    image, mask = picture(3)
    for methods, shifts in ((["HS", "mine"], [25, 0]), (["mine"], [0])):
        table = MainTable(table.runs, methods=methods)
        drawn = figure.pictures_of(table, figure.picks_of(table, ["A/0003"])[0])
        np.testing.assert_equal(drawn, [image, mask, *(np.roll(mask, n, axis=1) for n in shifts)])
    with pytest.raises(BadSettings, match="use a name like A/0000"):
        figure.picks_of(table, ["cat"])


def test_a_report_of_scores_alone(scored, capsys):
    assert exit_status(["report", str(scored), "-i", "0005"]) == 0
    assert list(pd.read_csv(scored / "paper/main.csv")) == ["method", "A dice", "A n"]
    assert (scored / "paper/comparison.pdf").exists()
    assert exit_status(["report", str(scored), "--metrics", "hce"]) == 2
    assert "score it again with --metrics hce" in capsys.readouterr().err


def test_metrics_that_a_run_lacks_come_from_its_stored_maps(run):
    before = run.out.read("scores.parquet")
    (measured,) = (each.measuring(["mba", "mae"]) for each in open_scored([run]))
    maps = [run.map(f"{number:04d}", "ft", dataset="B") for number in range(3)]
    expected = [score(each, picture(n)[1], metrics="mba")["mba"] for n, each in enumerate(maps)]
    assert MainTable([measured], ["mba"]).records()[1]["B mba"] == pytest.approx(np.mean(expected))
    assert run.out.read("scores.parquet") == before


def test_a_metric_that_can_no_longer_be_measured_is_an_error(tmp_path):
    run = run_directly(write_dataset(tmp_path / "data", 2), methods="ft", out=tmp_path / "out")
    (tmp_path / "data/masks/0001.png").unlink()
    with pytest.raises(RunFailed, match=r"0001\.png .*a file is missing"):
        report_runs(run, metrics="dice")


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["p/HS/A", "p/CHS/a.zip", "A/RC"], ["HS", "CHS", "RC"]),
        (["p/HS/A", "p/HS/B"], ["HS"]),
        (["HS/maps", "RC/maps", "run/maps/ft/1/{dataset}"], ["HS", "RC", "ft"]),
    ],
)
def test_ready_maps_are_named_after_their_method(folders, names):
    job = make_job(["data/A", "data/B"], methods=[f"maps:{folder}" for folder in folders])
    assert [method.name for method in job.methods] == names


def test_a_method_needs_maps_for_some_data_set(run, root):
    with pytest.raises(BadSettings, match="typo has no maps for any data set"):
        run_directly([root / "A", root / "B"], methods=f"maps:{root}/typo/A", out=root / "none")


def test_asked_columns_are_the_same_in_partitions_and_cost_no_map(run, root, tmp_path, monkeypatch):
    job = {"methods": ["ft", f"maps:{root}/published/RC/A"], "light": [0.5, 1]}
    job |= {"metrics": "hce,dice", "breakdown": True}
    sets = [root / "A", root / "B"]
    shutil.copytree(run.job.store, tmp_path / "one/store")
    one = run_directly(sets, out=tmp_path / "one", **job)
    assert one.details["computed"]["ft"] == COUNT + 3  # for the new light alone
    assert run_directly(sets, out=tmp_path / "one", **job).details["computed"] == {}
    monkeypatch.setattr(scanning, "MOST_IMAGES", 4)
    monkeypatch.setattr(scanning, "FILES_PER_PIECE", 4)
    many = run_directly(sets, out=tmp_path / "many", **job)
    assert many.details["partitions"] > 1 and many.details["scores"] == one.details["scores"]

    scores = one.scores.query("dataset == 'A' and method == 'ft' and light == 1")
    images, masks = map(np.array, zip(*map(picture, range(COUNT)), strict=True))
    assert list(scores.object_size) == list((masks > 0).mean(axis=(1, 2)))
    assert list(scores.object_count) == [1] * COUNT
    luma = (images @ [0.299, 0.587, 0.114]).mean(axis=(1, 2)) / 255
    assert list(scores.brightness) == pytest.approx(luma)
    assert one.summary.hce[1] == pytest.approx(scores.hce.mean())

    groups = scores.groupby(pd.cut(scores.centre_distance, [0, 0.1, 0.2, 0.35, 1]), observed=True)
    parts = breakdown_of(compare(one)[0])["centre_distance"]
    assert len(parts) > 1 and [part.images for part in parts] == list(groups.size())
    assert [p.estimates["ft", "dice"].value for p in parts] == pytest.approx(groups.dice.mean())


def test_every_lighting_table_has_normal_light(root, tmp_path):
    lights = {"light": "0.1:1.2:0.1", "lighting": {"gamma": [2]}}
    run = run_directly(write_dataset(tmp_path / "a", 1), methods="ft", out=tmp_path / "o", **lights)
    scores, *tables = tables_of(compare(run)[0], {})
    assert [table.key for table in tables] == ["light-gain-1", "light-gain-2", "light-gamma"]
    for table in tables:
        normal = table.rows[0][table.header.index("1 (normal)")]
        assert normal == scores.rows[0][scores.header.index("S-measure")]


def test_normal_light_may_be_of_any_kind_and_is_missed_if_there_is_none(root, run, tmp_path):
    job = {"methods": "ft", "store": run.job.store, "light": [0.5, 2]}
    dim = run_directly(root / "B", out=tmp_path / "dim", **job)
    _, table = tables_of(compare(dim)[0], {})
    assert table.header == ["Method", "0.5", "1 (normal)", "2"] and table.rows[0][2].text == DASH
    assert "no normal light" in table.caption

    lit = run_directly(root / "B", out=tmp_path / "lit", lighting={"gamma": 1}, **job)
    alone, together = (MainTable(open_scored(runs)) for runs in ([run], [lit, run]))
    assert together.rows == ["ft", "RC", "HS"]
    assert together.records()[0]["B mae"] == alone.records()[1]["B mae"]


def test_empty_masks_are_counted(tmp_path, capsys):
    for number in range(4):
        Folder(tmp_path / "masks").write(f"{number}.png", encode_png(picture(0)[1] * (number < 3)))
    assert (
        exit_status(["score", *(str(tmp_path / "masks"), "--masks", str(tmp_path / "masks"))]) == 0
    )
    printed = capsys.readouterr().out
    assert "1 of 4 masks is empty" in printed and "cannot pass 0.750" in printed


def test_compare_pairs_images_and_lists_those_that_changed_most(root, scored, tmp_path, capsys):
    methods = [f"maps:{root}/published/HS/A"]
    old = run_directly(root / "A", methods=methods, limit=7, out=tmp_path / "old")
    assert exit_status(["compare", old.out.url, str(scored), "--metrics", "mae", "--json"]) == 0
    (pair,) = json.loads(capsys.readouterr().out)["pairs"]
    assert (pair["before"]["method"], pair["after"]["method"], pair["n"]) == ("HS", "mine", 7)
    gaps = pd.read_parquet(scored / "scores.parquet").mae[:7] - old.scores.mae
    found = pair["differences"]["mae"]
    assert found["difference"] == pytest.approx(gaps.mean())
    expected = stats.bootstrap((gaps,), np.mean, method="percentile", rng=1).confidence_interval
    assert [found["low"], found["high"]] == pytest.approx(expected, abs=0.1 * np.ptp(expected))
    assert [image["image"] for image in pair["gains"]] == ["0003.png"]
    assert [image["image"] for image in pair["losses"]] == ["0005.png", "0000.png"]
    assert exit_status(["compare", old.out.url, str(scored)]) == 0
    assert "HS -> mine on A at light 1: 7 images paired" in capsys.readouterr().out


def test_compare_says_what_it_could_not_pair(run, root, scored, tmp_path):
    new = run_directly(root / "B", methods={"method": "centre", "name": "HS"}, out=tmp_path)
    compared = compare_runs(run, new)
    assert {gap["verdict"] for gap in compared["pairs"][0]["differences"].values()} == {"worse"}
    assert len(compared["notes"]) == 4 and "RC on A" in compared["notes"][0]
    with pytest.raises(BadSettings, match="no scored image in common"):
        compare_runs(run, scored)
    with pytest.raises(BadSettings, match="max_f has no value for each image"):
        compare_runs(run, new, metrics="max_f")


def test_a_result_shows_its_table_in_a_notebook(root, run, tmp_path):
    method = {"method": "ft", "name": "<b>"}
    run_directly(root / "B", methods=method, out=tmp_path)
    html = (result := open_run(Path(tmp_path)))._repr_html_()
    assert "<td>&lt;b&gt;</td>" in html and f"<td>{result.summary.mae[0]:.4f}</td>" in html
