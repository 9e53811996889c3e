"""Saliency maps made by any program."""

import numpy as np

from storage.decoding import npy
from storage.decoding.headers import picture_size
from storage.decoding.levels import (
    Bytes,
    is_coloured,
    split_alpha,
    to_array,
    to_channels,
    to_grey,
    to_levels,
)
from storage.decoding.loading import load_upright
from storage.errors import BadInput


def decode_map(data: bytes) -> Bytes:
    """The map as uint8 (H, W), not stretched."""
    if npy.is_npy(data):
        picture_size(data)  # refuses what is too large
        return to_levels(npy.load(data))
    picture, alpha = split_alpha(load_upright(data))
    channels = to_channels(picture)
    if alpha is not None and np.ptp(to_grey(channels)) == 0:
        return to_array(alpha)
    if is_coloured(channels):
        raise BadInput("The map is in colour, like a heat map or a photograph: save it in grey")
    return to_grey(channels)
