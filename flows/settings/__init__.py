"""What a job is: its settings, from flags, from Python or from a TOML file."""

from flows.settings.job import DatasetSpec, Job, MethodSpec
from flows.settings.job_files import dump_job, load_job, make_job

__all__ = ["DatasetSpec", "Job", "MethodSpec", "dump_job", "load_job", "make_job"]
