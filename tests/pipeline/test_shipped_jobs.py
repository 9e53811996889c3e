from pathlib import Path

import pytest

from flows.graph.methods import build_methods
from flows.settings import make_job
from saliency_tasks.models.model import Trials
from saliency_tasks.registry import METHODS, method_parameters
from tests.jobs import run_directly, write_dataset
from tests.networks import require_backbone

JOBS = Path(__file__).parents[2] / "benchmarks/jobs"


@pytest.mark.parametrize("file", sorted(JOBS.glob("*.toml")), ids=lambda file: file.stem)
def test_a_shipped_job_builds_distinct_methods(file, tmp_path):
    job = make_job(file, data=tmp_path)
    for spec in job.methods:
        require_backbone(spec.method)
    assert all(dataset.images.startswith(str(tmp_path)) for dataset in job.datasets)
    assert len({method.map for method in build_methods(job, Trials())}) == len(job.methods)


@pytest.mark.parametrize("name", ["all-methods", "all-lights"])
def test_the_jobs_of_all_methods_leave_none_out(name):
    whole = {name for name in METHODS if "." not in name and "of" not in method_parameters(name)}
    jobs = [name, *["large-lights"] * (name == "all-lights")]  # the slow one has a job of its own
    assert {spec.name for job in jobs for spec in make_job(JOBS / f"{job}.toml").methods} == whole


def test_parts_of_a_data_set_are_scored_apart(tmp_path):
    images = write_dataset(tmp_path / "data", 5)
    parts = [{"images": images, "name": f"from {a}", "part": [a, b]} for a, b in ((0, 2), (2, 9))]
    scores = run_directly(parts, methods="ft", out=tmp_path / "out").scores
    assert scores.groupby("dataset").image.agg(list).to_dict() == {
        "from 0": ["0000.png", "0001.png"],
        "from 2": ["0002.png", "0003.png", "0004.png"],
    }
