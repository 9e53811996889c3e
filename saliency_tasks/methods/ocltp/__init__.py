"""OC-LTP."""
