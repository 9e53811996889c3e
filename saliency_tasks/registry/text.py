"""Methods as text: how users write them, and how tables and folders name them."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from saliency_tasks.credentials import is_credential, placeholder

Method: TypeAlias = str | Callable[..., Any]

HUB = "hf://"

_SETTINGS_START = re.compile(r":(?=\s*[\w-]+\s*=)")
_NEXT_SETTING = re.compile(r",(?=\s*[\w-]+\s*=)")
_PYTHON_FILE = re.compile(r"(.+\.py)(?::([\w.]+))?", re.IGNORECASE)
_PYTHON_MODULE = re.compile(r"[\w.]+:[^\W\d][\w.]*")
_HUB_FILE = re.compile(
    rf"""{HUB} (?: (?P<kind> model | dataset | space ) s/ )? (?P<repository> [^/@]+/[^/@]+ )
    (?: @ (?P<revision> refs/pr/\d+ | refs/convert/[^/]+ | [^/]+ ) )? / (?P<path> .+ )""",
    re.VERBOSE,
)
_LONGEST_LABEL = 80


class HubFile(NamedTuple):
    repository: str
    path: str
    revision: str | None = None
    kind: str = "model"  # of the repository

    @classmethod
    def at(cls, url: str) -> "HubFile":
        """From a URL as the hub writes it, where a slash in a branch's name is `%2F`."""
        if not (found := _HUB_FILE.fullmatch(url)):
            raise ValueError(f"{url}: write a file on the model hub as {HUB}OWNER/REPO/FILE.onnx")
        revision = found["revision"] and unquote(found["revision"])
        return cls(found["repository"], found["path"], revision, found["kind"] or "model")


def parse_method(text: Method | Path) -> tuple[Method, dict[str, Any]]:
    """Split `method:name=value,name=value` into the method and its parameters, still as text.

    The method is a listed name, `file.py:function`, `package.module:function`, `file.onnx`, or
    `file.npz` for `fused` with those weights. A callable passes through.
    """
    if callable(text):
        return text, {}
    if not isinstance(text, str | Path):
        raise ValueError(f"a method is a name, a model's file or a callable, not {text!r}")
    method, *rest = _SETTINGS_START.split(str(text).strip(), maxsplit=1)
    params: dict[str, Any] = {}
    for setting in _NEXT_SETTING.split(rest[0]) if rest else ():
        name, value = map(str.strip, setting.split("=", 1))
        if (name := name.replace("-", "_")) in params:
            raise ValueError(f"{method} sets {name} twice")
        params[name] = value
    if method.lower().endswith(".npz"):
        return "fused", {"weights": method, **params}
    if "=" in method and not is_own_model(method):  # its value may be a credential
        start = method.partition("=")[0]
        raise ValueError(f"{start}=...: write parameters as method:name=value,name=value")
    return method, params


def is_own_model(method: str) -> bool:
    """Whether a parsed method names a file or a module, rather than a listed method."""
    return _model_file(method) is not None or _PYTHON_MODULE.fullmatch(method) is not None


def python_file(method: str) -> tuple[str, str] | None:
    """The file and the function of `file.py:function`. The function is `predict` unless named."""
    match = _PYTHON_FILE.fullmatch(method)
    return (match[1], match[2] or "predict") if match else None


def method_label(method: Method, params: Mapping[str, Any]) -> str:
    """The default name of a method in tables. It can name a folder, and holds no credential."""
    method, written = parse_method(method)
    params = {**written, **params}
    name = _short_name(method)
    if method == "fused" and params.get("weights"):
        name = Path(params.pop("weights")).stem
    elif isinstance(method, str) and method.lower().endswith(".onnx"):
        params = {}  # they describe the file rather than vary it
    elif method == "neural-large":
        params.pop("backbone", None)  # another copy of the same weights
    if "of" in params:
        params["of"] = [method_label(member, {}) for member in _members(params["of"])]
    params = {key: value for key, value in params.items() if not is_credential(key, value)}
    if params.get("weights"):
        params["weights"] = Path(params["weights"]).stem
    parts = [name, *(f"{key}={as_text(params[key])}" for key in sorted(params))]
    return _folder_name("-".join(parts))


def label_with_folder(method: Method, params: Mapping[str, Any]) -> str:
    """For telling `birds/model.onnx` from `cars/model.onnx`. Other methods keep their label."""
    file = _model_file(method) if isinstance(method, str) else None
    folder = Path(file or (method == "fused" and params.get("weights")) or "").parent.name
    return _folder_name("-".join(filter(None, [folder, method_label(method, params)])))


def _folder_name(text: str) -> str:
    label = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", text).strip(". ") or "model"
    if len(label) > _LONGEST_LABEL:
        return f"{label[: _LONGEST_LABEL - 9]}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return label


def with_paths_from(
    folder: str | Path, method: Method, params: Mapping[str, Any]
) -> tuple[Method, dict[str, Any]]:
    """The parsed method and all its parameters, with relative paths taken from `folder`."""

    def anchored(path: str | Path) -> str:
        return os.path.normpath(Path(folder, Path(path).expanduser()).absolute())

    method, written = parse_method(method)
    params = {**written, **params}
    if isinstance(method, str) and (file := _model_file(method)) and not file.startswith(HUB):
        method = anchored(file) + method.removeprefix(file)
    is_network = method == "neural-large" or str(method).lower().endswith(".onnx")
    for key in ("weights", "backbone") if is_network else ("weights",):
        if params.get(key) and isinstance(params[key], str | Path):
            params[key] = anchored(params[key])
    if "of" in params:
        members = (with_paths_from(folder, member, {}) for member in _members(params["of"]))
        params["of"] = [_written(*member) for member in members]
    return method, params


def redact_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters as they may be shared, with a placeholder for each credential."""
    shared = dict(params)
    for name, value in params.items():
        if name == "of":
            members = map(parse_method, _members(value))
            shared[name] = [_written(member, redact_params(own)) for member, own in members]
        elif is_credential(name, value):
            shared[name] = placeholder(name, value)
    return shared


def _written(method: Method, params: Mapping[str, Any]) -> Method:
    settings = ",".join(f"{key}={as_text(value)}" for key, value in params.items())
    return f"{method}:{settings}" if settings else method


def _model_file(method: str) -> str | None:
    if method.lower().endswith(".onnx"):
        return method
    return found[0] if (found := python_file(method)) else None


def _members(of: Any) -> list[Method]:
    if isinstance(of, str):
        return list(of.split("+"))
    return list(of) if isinstance(of, list | tuple) else [of]


def _short_name(method: Method) -> str:
    if isinstance(method, partial):
        return _short_name(method.func)
    if not isinstance(method, str):
        return getattr(method, "__name__", type(method).__name__).strip("<>")
    if method.lower().endswith(".onnx"):
        stem = Path(method).stem
        if stem == "model" and method.startswith(HUB):  # as most files on the hub are called
            return HubFile.at(method).repository.partition("/")[2]
        return stem
    return found[1] if (found := python_file(method)) else method.rpartition(":")[2]


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(as_text, value))
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
