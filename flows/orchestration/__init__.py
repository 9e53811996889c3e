"""Prefect: the flows, a server of our own where the user has none, and schedules.

`hosting` runs a job now, and `serving` runs one on a schedule. `server` and `hosting` import
Prefect late or never, so that the server starts while this process imports it.
"""

import os

from flows.clusters.children import QUIET_ENVIRONMENT

# Prefect reads these as it is imported.
for _name, _value in QUIET_ENVIRONMENT.items():
    os.environ.setdefault(_name, _value)
