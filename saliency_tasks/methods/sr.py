"""Spectral residual: what is left of an image once the smooth trend of its spectrum is removed.

Hou and Zhang, "Saliency Detection: A Spectral Residual Approach", CVPR 2007.

Departures: the long side, not the width, is 64 pixels. The blur has the sigma of the authors'
program, 2.5, not the paper's 8. The 3x3 mean wraps around, as the spectrum does.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Image, Map, resize, shrink, to_map
from saliency_tasks.stage import Stage

_SIDE = 64
_BLUR = 2.5


def build(image: Stage) -> Stage:
    return Stage("sr", spectral_residual, (image,))


def spectral_residual(image: Image) -> Map:
    grey = shrink(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), _SIDE)
    spectrum = cv2.dft(grey.astype(np.float64), flags=cv2.DFT_COMPLEX_OUTPUT).view(np.complex128)
    # Adding 1, far less than the noise of 8-bit pixels, keeps empty frequencies finite.
    log_amplitude = cv2.copyMakeBorder(np.log(abs(spectrum) + 1), 1, 1, 1, 1, cv2.BORDER_WRAP)
    spectrum *= np.exp(-cv2.blur(log_amplitude, (3, 3))[1:-1, 1:-1, None])
    residual = cv2.idft(spectrum.view(np.float64), flags=cv2.DFT_REAL_OUTPUT)
    energy = cv2.GaussianBlur(np.square(residual, dtype=np.float32), (11, 11), _BLUR)
    return to_map(resize(energy, image.shape))
