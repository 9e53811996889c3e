"""What a job is: its settings, from flags, from Python or from a TOML file."""

from flows.settings.job import DatasetSpec, Job
from flows.settings.job_files import dump_job, load_job, make_job
from flows.settings.methods import READY_MAPS, MethodSpec

__all__ = ["READY_MAPS", "DatasetSpec", "Job", "MethodSpec", "dump_job", "load_job", "make_job"]
