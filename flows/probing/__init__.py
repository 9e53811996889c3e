"""Noticing changes that no recipe shows, from what stages answer on a few probe pictures.

An environment variable, an upgraded library or an edit with no new version changes a stage's
results and leaves its recipe alone. So each way of answering is an *edition*, with a shelf of its
own. `probes` says what is asked and when two answers agree, `prober` finds a run's editions, and
`editions` puts them into its stages.

The two pictures are drawn. Changing them, or how answers are sampled, outdates every store.
"""
