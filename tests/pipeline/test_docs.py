"""The docs' examples run as they are written, and their links lead somewhere."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from flows.cli import jobs
from flows.settings import Job
from flows.settings.job import DATASET_KEYS, STYLE_KEYS
from tests.jobs import saliency, summary_of, write_dataset

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_runs_as_written(tmp_path, running_prefect):
    commands = re.findall(r"(?:^|&& )(saliency .*)", "".join(blocks("README.md", "sh")), re.M)
    assert len(commands) == 5
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command in commands:
        subprocess.run(
            command, shell=True, check=True, cwd=tmp_path, env=os.environ | {"PATH": path}
        )
    (example,) = blocks("README.md", "python")
    subprocess.run([sys.executable, "-c", example], check=True, cwd=tmp_path)

    runs = tmp_path / "runs"
    assert "not a benchmark" in (runs / "demo/report.html").read_text()
    assert len(list(runs.glob("a/exports/cutouts/*/1/*.png"))) == 48
    assert (runs / "cut/cat-grass.png").exists()
    assert summary_of(runs / "a")["computed"] == {}


def test_the_added_method_works_as_a_plug_in_and_shares_superpixels(tmp_path, running_prefect):
    (source,) = blocks("docs/adding-a-method.md", "python")
    (declaration,) = blocks("docs/adding-a-method.md", "toml")
    group, entry = re.fullmatch(r'\[.*"(.*)"\]\n(.*)\n', declaration).groups()
    (tmp_path / "border.py").write_text(source)
    installed = tmp_path / "border-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: border\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n" + entry.replace('"', ""))

    images, out = write_dataset(tmp_path / "data", 4), tmp_path / "out"
    methods = "-m", "border", "-m", "ocltp.rgb"
    saliency("run", images, *methods, "--out", out, env={"PYTHONPATH": str(tmp_path)})
    summary = summary_of(out)
    assert summary["computed"]["superpixels"] == summary["computed"]["border"] == 4
    assert summary["scores"][0]["max_f"] > 0.9


def test_every_key_of_a_job_is_listed_and_is_an_option():
    keys = {*Job.model_fields, *DATASET_KEYS, *STYLE_KEYS} - {"style"}
    first_cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs/jobs.md").read_text(), re.M)
    assert keys <= set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    others = keys ^ {"images", *inspect.signature(jobs.run).parameters}
    commands = (ROOT / "docs/commands.md").read_text().replace("`--", "`").replace("-", "_")
    assert [name for name in others if f"`{name}" not in commands] == ["source"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{file}#{anchor}"
