"""From a job's files to its outputs, around what the store already holds.

scanning     lists the files, and divides them into partitions
trials       has a worker load each of the user's models
prober       finds the stages' editions
engine       takes each partition through the steps below
partition    a partition's images, what it can ask of the store, and what an output is
steps        plans a partition, and gathers its outputs
identify     recognises known files, and hashes new ones
planner      works back from the outputs to what is missing
batches      cuts that into batches
dispatch     keeps the workers busy, and finds the image that kills one
tasks        a batch as Dask tasks
"""
