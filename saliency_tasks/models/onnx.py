"""An ONNX network as a method. It takes images, channels first or last, and gives their maps."""

import os
import re
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.models.devices import GPU, ONNX_GPU, current_device, onnx_has_gpu
from saliency_tasks.models.framing import Framing, framing_from
from saliency_tasks.models.model import (
    MEMORY_PER_FILE_BYTE,
    NETWORK_BATCH,
    Findings,
    Model,
    findings_of,
    network_batches,
    network_stage,
)
from saliency_tasks.models.pretrained import DINOV2, dinov2_weights, from_hub
from saliency_tasks.models.snapshot import Copy, Snapshot, absolute
from saliency_tasks.registry.parameters import checked
from saliency_tasks.registry.text import HUB
from saliency_tasks.stage import Stage

EIGHT_BIT_ROUNDING = 1
"""The `Stage.rounding` of a network that may be quantised, as any ONNX file may."""

RESOURCES = {GPU: 1, ONNX_GPU: 1}

_INPUT_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
# How protobuf writes the key "location" and its value's length, which takes one byte or two.
_LOCATION = re.compile(rb"\n\x08location\x12([\x80-\xff]?[\x01-\x7f])")
_EXTERNAL_DATA = b"\x6a"  # the tag of a tensor's field, which tells that key from one in metadata
_CUDA = "CUDAExecutionProvider"


def build(image: Stage, file: str, name: str, params: dict[str, Any]) -> Stage:
    """The stage of an ONNX file on this machine or on the model hub."""
    backbone, revision = params.pop("backbone", None), ""
    if file.startswith(HUB):
        path, revision = from_hub(file, params.pop("revision", None), _names_beside)
    elif not (path := absolute(file)).is_file():
        raise ValueError(f"the model's file does not exist: {path}")
    framing = framing_from(**checked(name, framing_from, params))
    if not (files := _files(path)).is_current():
        _files.cache_clear()
        files = _files(path)
    fingerprint = f"{revision} {files.fingerprint} {framing}".strip()
    load = partial(_load_snapshot, files, name, backbone, framing)
    model = Model(f"{name} {fingerprint}", load)
    if found := findings_of(f"{files.fingerprint} {framing.output}", partial(_try_out, model)):
        fixed = found["size"] and tuple(found["size"])
        if fixed and "size" in params and framing.size not in (None, fixed):
            raise ValueError(f"the model {name} takes size {fixed}, not {framing.size}")
        framing = replace(framing, size=fixed or framing.size)
    return network_stage(
        name,
        model,
        image,
        framing,
        fingerprint=fingerprint,
        rounding=EIGHT_BIT_ROUNDING,
        resources=RESOURCES,
        memory=MEMORY_PER_FILE_BYTE * files.size,
    )


def _try_out(model: Model) -> Findings:
    return {"size": model.predictor().size}


def _names_beside(path: Path) -> list[str]:
    """Of the files that hold a graph's larger tensors."""
    graph, names = path.read_bytes(), set()
    for key in _LOCATION.finditer(graph):
        if _EXTERNAL_DATA in graph[key.start() - 3 : key.start() - 1]:
            length = sum((byte & 0x7F) << 7 * at for at, byte in enumerate(key[1]))
            names.add(graph[key.end() : key.end() + length])
    inside = (name for name in map(os.fsdecode, sorted(names)) if name != str(DINOV2))
    return [name for name in inside if absolute(path.parent / name).is_relative_to(path.parent)]


@lru_cache(maxsize=4)
def _files(path: Path) -> Snapshot:
    return Snapshot.take([path, *(absolute(path.parent / name) for name in _names_beside(path))])


def _load_snapshot(files: Snapshot, name: str, backbone: str | None, framing: Framing) -> "Network":
    graph, *_ = files.contents
    copy = Copy(files)  # the session holds or maps all that it needs, so the files may go
    return Network(copy.locate(graph), name, backbone, framing)


class Network:
    """A loaded network: from prepared images to each one's output.

    Attributes:
        size: The height and width of its input, if they are fixed.
    """

    def __init__(self, path: Path, name: str, backbone: str | None, framing: Framing) -> None:
        device, graph = current_device() if onnx_has_gpu() else "cpu", path.read_bytes()
        self._session = session = open_session(path, graph, name, backbone, device)
        inputs, outputs = session.get_inputs(), session.get_outputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _INPUT_TYPES:
            found = ", ".join(f"{each.type} {each.shape}" for each in inputs)
            raise ValueError(f"the model {name} must take one float or uint8 image, not {found}")
        if not -len(outputs) <= framing.output < len(outputs):
            raise ValueError(f"the model {name} has outputs 0 to {len(outputs) - 1} only")
        self._input, self._output, self._framing = inputs[0], outputs[framing.output], framing
        count, *shape = self._input.shape
        if isinstance(count, int) and count != 1:
            raise ValueError(
                f"the model {name} takes only batches of {count}: export it for one image or any"
            )
        self._channels_last = shape[2] == 3 != shape[0]
        sides = shape[:2] if self._channels_last else shape[1:]
        self.size = sides if all(isinstance(side, int) for side in sides) else None
        # This operator takes one scale for a whole batch, so each map would depend on the others.
        is_single = count == 1 or b"DynamicQuantize" in graph
        self._predict = network_batches(self._forward, 1 if is_single else NETWORK_BATCH, device)

    def __call__(self, inputs: list[Array]) -> list[Array]:
        return self._predict(inputs)

    def _forward(self, pixels: Array) -> Array:
        values, dtype = pixels.transpose(0, 3, 1, 2), _INPUT_TYPES[self._input.type]
        if dtype is not np.uint8:  # a network that takes bytes normalises them itself
            factors, offsets = self._framing.factors_and_offsets
            values = np.ascontiguousarray(values, np.float32) * factors + offsets
        values = values.transpose(0, 2, 3, 1) if self._channels_last else values
        given = {self._input.name: np.ascontiguousarray(values, dtype)}
        return self._session.run([self._output.name], given)[0]


def open_session(path: Path, graph: bytes, name: str, backbone: str | None, device: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:  # a Python that is newer than its wheels
        raise ValueError(f"{name} needs onnxruntime: install it, or use the method fused") from None
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # errors arrive as exceptions
    providers: list[Any] = ["CPUExecutionProvider"]
    # A file made from `neural-large` names the hub's model as the place of its frozen tensors.
    if has_backbone := str(DINOV2).encode() in graph:
        weights = dinov2_weights(backbone)  # copied into the session as it is made
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers(list(weights), values)
    try:
        if device == "cuda":
            onnxruntime.preload_dlls()  # the CUDA libraries that pip has installed
            # Searching for the fastest convolutions would take seconds for each size of batch.
            providers.insert(0, (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC"}))
        session = onnxruntime.InferenceSession(
            with_float_products(graph) if has_backbone and device == "cuda" else path,
            options,
            providers=providers,
            enable_fallback=False,
        )
        if device == "cuda" and _CUDA not in session.get_providers():
            raise RuntimeError("ONNX Runtime cannot start CUDA: mend that, or use the device cpu")
    except Exception as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"the model {name} did not load: {cause}") from error
    return session


def with_float_products(graph: bytes) -> bytes:
    """`neural-large` for a GPU, where ONNX Runtime has no kernel for its 8-bit products."""
    import onnx

    model, nodes = onnx.load_from_string(graph), []
    for node in model.graph.node:
        if node.op_type != "MatMulIntegerToFloat":
            nodes.append(node)
            continue
        (tokens, levels, scale, steps, zero), (out,) = node.input, node.output
        make = onnx.helper.make_node
        nodes += [
            make("DequantizeLinear", [tokens, scale, zero], [f"{out}.tokens"]),
            make("Cast", [levels], [f"{out}.levels"], to=onnx.TensorProto.FLOAT),
            make("Mul", [f"{out}.levels", steps], [f"{out}.weights"]),
            make("MatMul", [f"{out}.tokens", f"{out}.weights"], [out]),
        ]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model.SerializeToString()
