"""Turning "these results for these images" into Dask tasks, around what the store holds.

`Engine` is the way in. It asks the `planner` what is missing. The `executor` cuts that into
`batches`, and has `dispatch` keep the workers busy with them. `tasks` is what runs on a worker.
"""
