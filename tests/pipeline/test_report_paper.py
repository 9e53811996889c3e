"""The tables and charts of `saliency report`."""

import csv
import string
import subprocess

import pytest
from PIL import Image

from flows import report_runs
from flows.report.paper.formats import latex_document, to_latex
from flows.report.paper.tables import Cell, Table
from storage.errors import BadInput
from tests.jobs import run_directly, write_dataset
from tests.servers import require

NAMES = ["<script>", "=1+1", "_a_b", "5% & $x^$", "[a|b]"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    dataset = {"images": write_dataset(root / "data", 6), "name": "@set_1 & 5%"}
    methods = [{"method": "ft", "name": name} for name in NAMES]
    result = run_directly([dataset], methods=methods, light=[0.5, 1], out=root / "out")
    report_runs(result)
    return result, root / "out" / "paper"


def text_of(pdf):
    command = [require("pdftotext"), "-layout", pdf, "-"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def compiled(document, folder):
    options = ["-halt-on-error", "-interaction=nonstopmode", f"-output-directory={folder}"]
    done = subprocess.run([require("pdflatex"), *options, document], capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]
    return text_of(folder / f"{document.stem}.pdf")


def test_the_latex_compiles_and_shows_names_and_scores(run, tmp_path):
    result, paper = run
    text = compiled(paper / "tables.tex", tmp_path)
    for expected in ("<script>", "=1+1", "5% & $x", "[a|b]", f"{result.summary.mae[1]:.3f}"):
        assert expected in text
    fragment = (paper / "set-1-5-scores.tex").read_text()
    assert r"\_a\_b" in fragment
    assert fragment in (paper / "tables.tex").read_text()


def test_any_character_compiles(tmp_path):
    names = [*string.punctuation, r"\input{x}", "café ñ ç ß", "中文", "a\nb", "\u0301"]
    table = Table("", " ".join(names), ["a b", "c"], [[Cell(n), Cell(n, True)] for n in names])
    (tmp_path / "all.tex").write_text(latex_document([to_latex(table)]), "ascii")
    text = compiled(tmp_path / "all.tex", tmp_path)
    assert r"\input{x}" in text
    assert "(U+4E2D)" in text


def test_csv_holds_exact_numbers_and_no_formula(run):
    result, paper = run
    rows = list(csv.DictReader((paper / "scores.csv").read_text().splitlines()))
    assert [row["method"] for row in rows[::2]] == ["<script>", "'=1+1", *NAMES[2:]]
    assert {row["dataset"] for row in rows} == {"'@set_1 & 5%"}
    assert [float(row["max_f"]) for row in rows] == list(result.summary.max_f)
    assert all(float(row["mae_low"]) < float(row["mae"]) < float(row["mae_high"]) for row in rows)
    assert '"=' not in (paper / "differences.csv").read_text()


def test_the_main_table_and_the_figure_compile_alone_and_in_a_document(run, tmp_path, monkeypatch):
    result, paper = run
    monkeypatch.chdir(paper)
    assert f"{result.summary.max_e[1]:.3f}" in compiled(paper / "main.tex", tmp_path)
    assert "Truth" in compiled(paper / "figure.tex", tmp_path)
    parts = r"\input{main} between \input{figure} after"
    (tmp_path / "mine.tex").write_text(latex_document([parts]))
    text = compiled(tmp_path / "mine.tex", tmp_path)
    assert "between after" in " ".join(text.split())
    assert "Truth" in text and text.count("5% & $x") == 2
    assert (paper / "main.csv").read_text().startswith('"method","\'@set_1 & 5% s_measure"')


def test_markdown_escapes_names(run):
    rows = (run[1] / "set-1-5-scores.md").read_text().splitlines()[4:]
    assert [row[2:].split(" | ")[0] for row in rows] == [
        "&lt;script&gt;",
        "=1+1",
        r"\_a\_b",
        r"5% &amp; \$x^\$",
        r"\[a\|b\]",
    ]


@pytest.mark.parametrize("chart", ["breakdown", "curves", "light-gain", "spread"])
def test_charts_show_every_name_as_it_is(run, chart):
    text = text_of(run[1] / f"set-1-5-{chart}.pdf")
    assert [name for name in NAMES if name not in text] == []
    with Image.open(run[1] / f"set-1-5-{chart}.png") as picture:
        assert picture.width == (1050 if chart == "breakdown" else 2100)


def test_only_our_own_files_are_replaced(tmp_path):
    data, paper = write_dataset(tmp_path / "a", 2), tmp_path / "out" / "paper"
    result = run_directly(data, methods=["ft"], out=paper.parent)
    paper.mkdir()
    (paper / "draft.tex").write_text("mine")
    with pytest.raises(BadInput, match="did not write"):
        report_runs(result)
    (paper / "draft.tex").unlink()
    report_runs(result)
    (paper / "draft.tex").write_text("mine")
    report_runs(run_directly([{"images": data, "name": "b"}], methods=["ft"], out=paper.parent))
    assert {path.name for path in paper.glob("*.tex")} == {
        "b-scores.tex",
        "b-breakdown.tex",
        "figure.tex",
        "draft.tex",
        "main.tex",
        "tables.tex",
    }
