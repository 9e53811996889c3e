"""Cues that several methods are built from."""
