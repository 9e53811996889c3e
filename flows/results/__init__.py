"""What a run leaves in its output folder, and the way back to it."""
