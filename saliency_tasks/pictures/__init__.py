"""Pictures for people: cut-outs, overlays, and the scenes of the demo."""
