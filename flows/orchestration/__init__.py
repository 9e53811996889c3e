"""Prefect: the flows, a server of our own where the user has none, and schedules.

`hosting` runs a job now, and `runner` runs one on a schedule. `server` and `hosting` import
Prefect late, so that the server starts while this process imports it.
"""

import os

# Prefect sends usage reports unless these are set before it is imported.
QUIET_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
for _name, _value in QUIET_ENVIRONMENT.items():
    os.environ.setdefault(_name, _value)
