"""Orchestration: job settings, the stage graph, Dask, Prefect, the report, the command line."""
