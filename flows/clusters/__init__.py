"""Dask clusters as the engine's workers: a local one, a running one, or one on SLURM."""
