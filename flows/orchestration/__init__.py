"""Prefect: the flows, a server of our own where the user has none, and schedules."""

import os

from flows.children import QUIET_ENVIRONMENT

# Prefect reads these as it is imported.
for _name, _value in QUIET_ENVIRONMENT.items():
    os.environ.setdefault(_name, _value)
