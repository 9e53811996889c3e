"""A job as a graph of stages, from its files to its named outputs."""
