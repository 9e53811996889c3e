"""A network to and from the ONNX file that the product runs.

The file keeps each weight under its PyTorch name, unmerged, so that training can go on from it.
ONNX Runtime folds the normalisations into the convolutions as it loads.
"""

import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import torch
from onnx import helper, numpy_helper
from onnxscript import optimizer
from torch import Tensor, nn

from saliency_tasks.arrays import Array
from saliency_tasks.models.pretrained import DINOV2
from saliency_tasks.training.networks import Network

SHARPNESS = 2
"""The factor on the logits. Doubling them clears haze, and moves no outline."""

_HALF = ".half"  # ends the name of a weight that is kept as float16
_PREFIX = "network."


class _Probabilities(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple((SHARPNESS * logits).sigmoid() for logits in self.network(images))


def to_onnx(network: Network, side: int) -> bytes:
    """A graph from RGB uint8 (batch, side, side, 3) to probabilities (batch, 1, side, side)."""
    model = _trace(network, side)
    graph, own, weights = model.graph, network.own_weights(), network.state_dict()
    for node in graph.node:
        node.input[:] = [name.removeprefix(_PREFIX) for name in node.input]
    for tensor in graph.initializer:
        tensor.name = name = tensor.name.removeprefix(_PREFIX)
        if name in weights and name not in own:
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=str(DINOV2))
        elif name in own and len(tensor.dims) > 1:
            half = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half, name + _HALF))
            cast = helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
    return without_notes(model).SerializeToString()


def without_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes the source file of every node, which would publish the user's paths."""
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        del part.metadata_props[:]
    return model


def weights_in(file: Path) -> dict[str, Array]:
    """The arrays that `to_onnx` wrote into the file itself."""
    return {
        tensor.name.removesuffix(_HALF): numpy_helper.to_array(tensor).astype(np.float32)
        for tensor in onnx.load(file, load_external_data=False).graph.initializer
        if tensor.data_location != onnx.TensorProto.EXTERNAL
    }


def _trace(network: Network, side: int) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists what torchvision would add
    with warnings.catch_warnings(action="ignore", category=FutureWarning), torch.no_grad():
        program = torch.onnx.export(
            _Probabilities(network).cpu().eval(),
            (torch.zeros(2, side, side, 3, dtype=torch.uint8),),
            output_names=["saliency", "coarse"],
            dynamic_shapes=({0: "batch"},),
            opset_version=20,
            optimize=False,
            verbose=False,
        )
    assert program
    weights = {_PREFIX + name for name in network.state_dict()}

    def should_fold(node: onnx_ir.Node) -> bool | None:
        return False if any(value and value.name in weights for value in node.inputs) else None

    optimizer.inline(program.model)
    for _ in range(2):  # shapes that the first pass finds let the second fold more
        optimizer.fold_constants(program.model, onnx_shape_inference=True, should_fold=should_fold)
        optimizer.remove_unused_nodes(program.model)
    return program.model_proto
