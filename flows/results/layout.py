"""The files of an output folder."""

BOXES_FILE = "boxes.parquet"
CURVES_FILE = "curves.parquet"
FAILURES_FILE = "failures.parquet"
IMAGES_FILE = "images.parquet"
JOB_FILE = "job.toml"
REPORT_FILE = "report.html"
SCORES_FILE = "scores.parquet"
SUMMARY_FILE = "summary.json"

EXPORTS = "exports"
ORIGINS_FILE = ".saliency/origins.json"
TABLE = ".saliency/table"  # the catalogue of a table that was given in Python
STOPPED = ".saliency/stopped"  # has the failures of a run that gave up after one that finished

SCORING_FILES = (SUMMARY_FILE, SCORES_FILE, CURVES_FILE, FAILURES_FILE)
RUN_FILES = (*SCORING_FILES, IMAGES_FILE, REPORT_FILE)
