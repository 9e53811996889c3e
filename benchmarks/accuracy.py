"""Run every job in benchmarks/jobs, and print the tables of the docs. A second time is quick."""

from pathlib import Path

from pandas import DataFrame

from benchmarks.timing import print_table
from flows import run

JOBS = Path(__file__).with_name("jobs")
USUAL = ["max_f", "pooled_f", "best_f", "adaptive_f", "s_measure", "weighted_f", "max_e", "mae"]
OF_THE_PAPER = ["best_f", "pooled_f", "best_precision", "mae", "mae_std"]


def show(table: DataFrame) -> None:
    flat = table.reset_index()
    rows = ([f"{c:.3f}" if isinstance(c, float) else c for c in row] for row in flat.to_numpy())
    print_table([str(name) for name in flat.columns], rows)


def by_gain(summary: DataFrame, metric: str) -> DataFrame:
    scores = summary.pivot(index="method", columns="light", values=metric)
    table = scores.filter([0.1, 0.2, 0.5, 1.0, 1.5, 1.8, 2.0]).assign(mean=scores.mean(axis=1))
    table["mean / normal"] = table["mean"] / scores[1.0]
    table["worst / normal"] = scores.min(axis=1) / scores[1.0]
    table["gains in the lead"] = (scores == scores.max()).sum(axis=1).astype(str)
    return table.sort_values("mean", ascending=False)


def main(data: Path) -> None:
    for job in sorted(JOBS.glob("*.toml")):
        summary = run(job, data=data).summary
        print(f"### {job.stem}\n")
        if job.stem == "other-lighting":
            summary["light"] = summary.light_kind + " " + summary.light.map("{:g}".format)
            show(summary.pivot(index="method", columns="light", values="max_f"))
        elif summary.light.nunique() > 1:
            show(by_gain(summary, "adaptive_f" if job.stem == "sddlc-study" else "max_f"))
        else:
            metrics = OF_THE_PAPER if job.stem.startswith("ocltp") else USUAL
            show(summary.set_index(["dataset", "method"])[metrics])
