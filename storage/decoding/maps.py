"""Saliency maps made by any program."""

from storage.decoding import npy
from storage.decoding.files import load_upright, picture_size
from storage.decoding.levels import Bytes, is_coloured, split_alpha, to_grey, to_levels
from storage.errors import BadInput


def decode_map(data: bytes) -> Bytes:
    """The map as uint8 (H, W), not stretched."""
    if npy.is_npy(data):
        picture_size(data)  # refuses what is too large
        return to_levels(npy.load(data))
    picture, alpha = split_alpha(load_upright(data))
    grey = to_grey(picture)
    if alpha is not None and grey.min() == grey.max():
        return to_grey(alpha)
    if is_coloured(picture):
        raise BadInput("The map is in colour, like a heat map or a photograph: save it in grey")
    return grey
