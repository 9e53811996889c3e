#!/bin/sh
# Makes 0.1.0.tar.xz by running that release: a run with its store and an export, and `fit` weights.
# Run it from the top of a clone, in an environment with the project's dependencies.
set -eu
archive="$PWD/tests/released/0.1.0.tar.xz"
mkdir -p /tmp/released/source /tmp/released/work
git archive 896ee48 | tar -x -C /tmp/released/source
cd /tmp/released/work
export PYTHONPATH=/tmp/released/source

python -c 'from tests.jobs import write_dataset; write_dataset("data", 4, shape=(30, 40))'
python -c 'import numpy; numpy.save("mix.npy", [0.5, 0.3, 0.2])'
cat > mine.py <<'MODEL'
import numpy as np


def predict(image, checkpoint):
    return image @ np.load(checkpoint) / 255
MODEL
python -m flows fit data --epochs 2 --workers 1 --out fit
python -m flows run data -m ft -m ocltp.rgb -m fit/weights.npz -m mine.py:predict:checkpoint=mix.npy \
    --light 0.5,1 --crop 1:1 --save-maps --workers 1 --out run
python -m flows export run -w masks

tar -cJf "$archive" --sort=name --owner=0 --group=0 --numeric-owner \
    data mine.py mix.npy fit/weights.npz run
rm -r /tmp/released
