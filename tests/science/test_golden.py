import json

import numpy as np

from tests.golden import RECORD, signatures

TOLERANCE = 0.01  # of a signature's largest value: processors and libraries round differently


def test_a_stage_whose_output_changes_has_a_new_version(tmp_path):
    recorded, found = json.loads(RECORD.read_text()), signatures(tmp_path)
    assert found.keys() == recorded.keys(), "record the new recipes: python -m tests.golden"
    changed = [
        name
        for name, expected in recorded.items()
        if not np.allclose(found[name], expected, rtol=0, atol=TOLERANCE * np.abs(expected).max())
    ]
    assert not changed, "raise the version of these stages, or stores will serve old results"
