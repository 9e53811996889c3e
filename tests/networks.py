"""What tests of the networks need beyond a plain install."""

from functools import cache
from importlib.util import find_spec

from saliency_tasks.models.pretrained import DINOV2, MOBILENET
from tests.servers import lacking


def require_backbone(method, *, to_rebuild=False):
    """The pretrained weights that `method` downloads, without which the test is `lacking`."""
    needed = [DINOV2] * (method == "neural-large") + [MOBILENET] * to_rebuild
    for reason in filter(None, map(_why_missing, needed)):
        lacking(reason)


def require_pytorch():
    if not find_spec("torch"):
        lacking("the train extra is not installed")


@cache
def _why_missing(backbone):
    try:
        backbone.locate()
    except ValueError as error:
        return str(error)
