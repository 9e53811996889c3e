"""Users' own models as stages that carry their code and weights to the workers.

A worker may see none of the user's files, and a stored map must not outlive an edit. So a model
takes a snapshot of its files, which is both hashed into its recipe and sent with it.
"""
