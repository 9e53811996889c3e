"""Users' own models as stages that carry their code and weights to the workers."""
