"""Running ONNX files on ONNX Runtime."""

import functools
import importlib.metadata
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from reluc_runtime.base.arguments import as_points, as_result
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, choose, one_line
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

METADATA_KEY = "reluc"
METADATA_VERSION = 1
BATCH_VALUES = 1 << 21  # The values in the widest tensor of one run.
TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


def parse_metadata(text: str | None) -> dict[str, Any]:
    """What reluc recorded in a file; empty for anyone else's."""
    if not text:
        return {}
    try:
        metadata = json.loads(text)
        if metadata["version"] > METADATA_VERSION:
            raise Error(f"the model's metadata has version {metadata['version']}; upgrade reluc to open it")
        names = [name for key in ("input_names", "output_names", "actions") for name in metadata[key] or []]
        if all(isinstance(name, str) for name in names) and isinstance(metadata.get("report", {}), dict):
            return metadata | {"widest": int(metadata["widest"]), "domain": metadata["domain"]}
    except Error:
        raise
    except (ValueError, RecursionError, KeyError, TypeError, OverflowError):
        pass
    raise Error("the model's reluc metadata is damaged; export it again")


def has_batch_axis(shapes: list[Any]) -> bool:
    """Whether a model's inputs and outputs, of fixed shapes, are rows of one batch and not parts of one point."""
    return all(len(shape) > 1 and shape[0] == shapes[0][0] for shape in shapes)


def _installed(package: str) -> bool:
    return any(importlib.metadata.distributions(name=package))


def _cuda_remedy() -> str:
    if not _installed("onnxruntime-gpu"):
        return "run `pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'`"
    return "onnxruntime has overwritten onnxruntime-gpu; run `pip install --force-reinstall --no-deps onnxruntime-gpu`"


@functools.cache
def _webgpu_devices() -> list[Any]:
    import onnxruntime

    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        raise Error('device="webgpu" needs its plugin: run `pip install onnxruntime-ep-webgpu`') from None
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()][:1]


def open_session(content: bytes, folder: Path, device: str) -> Any:
    """A session that runs every node on `device`. External data is looked up in `folder`."""
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # The variable comes too late if the user imported it first.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors reach the user through ours.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    if device == "cpu":
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"], enable_fallback=False)

    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if device == "cuda":
        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            raise Error(f'device="cuda", but this onnxruntime has no CUDA provider: {_cuda_remedy()}')
        onnxruntime.preload_dlls()
        providers = [("CUDAExecutionProvider", {"use_tf32": "0"})]
        remedy = "check the NVIDIA driver, and run `pip install 'onnxruntime-gpu[cuda,cudnn]'`"
    else:
        remedy = "check the GPU driver and the Vulkan loader"
        if Model(content, folder).dtype == np.float64:
            raise Error('WebGPU has no float64, and this file is float64: export it with dtype="float32"')
        if not _webgpu_devices():
            raise Error(f'device="webgpu", but no GPU was found: {remedy}')
        options.add_provider_for_devices(_webgpu_devices(), {})
        providers = None
    try:
        session = onnxruntime.InferenceSession(content, options, providers=providers, enable_fallback=False)
    except Exception as cause:
        raise Error(
            f'the model cannot run wholly on {device}: {remedy}, and export with dtype="float32" and target="gpu" '
            f"({one_line(cause)})"
        ) from None
    if session.get_providers()[0] == "CPUExecutionProvider":
        raise Error(f"onnxruntime could not start its {device} provider: {remedy}")
    return session


class Model:
    """An ONNX model as a function of points. Several inputs are joined in order, each one flattened."""

    def __init__(self, content: bytes, folder: Path, device: str = "cpu") -> None:
        self._source = (content, folder, choose("device", device, ("cpu", "cuda", "webgpu")))
        try:
            self.session = open_session(*self._source)
            self._describe()
        except Error:
            raise
        except Exception as cause:  # onnxruntime's exceptions share no other base.
            raise Error(f"not a whole, valid ONNX model: {one_line(cause)}") from None

    def _describe(self) -> None:
        self.metadata = parse_metadata(self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY))
        feeds = self.session.get_inputs()
        if not feeds or any(
            feed.type not in TYPES or not feed.shape or not all(isinstance(size, int) for size in feed.shape[1:])
            for feed in feeds
        ):
            raise Error("the model's inputs must be floating-point tensors in which only the first axis may vary")
        self.dtype: np.dtype[Any] = np.dtype(TYPES[feeds[0].type])
        first = feeds[0].shape[0]
        batched = not isinstance(first, int) or has_batch_axis(
            [end.shape for end in (*feeds, *self.session.get_outputs())]
        )
        self._feeds = [(feed.name, TYPES[feed.type], feed.shape[batched:]) for feed in feeds]
        self._fixed_batch, self._lead = (first if isinstance(first, int) else None, [-1]) if batched else (1, [])
        self.inputs = sum(math.prod(shape) for _, _, shape in self._feeds)
        self.domain = Box.from_json(self.metadata.get("domain"), self.inputs)
        self._narrowed = not self.domain.everywhere
        self.named_inputs = self.metadata.get("input_names")
        self.named_outputs = self.metadata.get("output_names")
        self.actions = self.metadata.get("actions")
        self._outputs = [output.name for output in self.session.get_outputs()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, self._source

    @functools.cached_property
    def size(self) -> int:
        """The number of outputs."""
        return int(
            np.size(self(np.zeros(self.inputs).clip(self.domain.lo, self.domain.hi) + self.domain.strict / self.inputs))
        )

    def __call__(self, X: Any) -> Any:
        """The model's values: (n,) for one output, else (n, outputs)."""
        return self._run(X, ["y"] if self.metadata else self._outputs, np.nan)

    def winner(self, X: Any) -> Any:
        """The winning piece, from a `fast` file exported with `winner=True`."""
        return self._run(X, [self._optional("winner")], -1)

    def gradient(self, X: Any) -> Any:
        """The gradient, from a `fast` file exported with `gradient=True`."""
        return self._run(X, [self._optional("gradient")], np.nan)

    def _optional(self, name: str) -> str:
        if name not in self._outputs:
            raise Error(f'the model has no {name} output; export it with form="fast" and {name}=True')
        return name

    def _run(self, X: Any, names: list[str], missing: float) -> Any:
        points, single = as_points(X, self.inputs)
        size = self._fixed_batch or BATCH_VALUES // max(self.metadata.get("widest", 4096), self.inputs)
        result = None
        for rows in list(batches(len(points), size)) or [slice(0, 0)]:
            batch = points[rows]
            if self._narrowed:
                self.domain.require(batch, rows.start)
            values = self._run_batch(batch, names)
            if np.isnan(batch).any():  # Some operators drop a NaN, and an unused input never shows one.
                values[np.isnan(batch).any(axis=1)] = missing
            if result is None:
                result = np.empty((len(points), *values.shape[1:]), values.dtype)
            result[rows] = values
        return as_result(result, single)

    def _run_batch(self, batch: Array, names: list[str]) -> Array:
        count = len(batch)
        rows = self._fixed_batch or max(count, 1)
        if rows > count:
            batch = np.pad(batch, ((0, rows - count), (0, 0)))
        feeds, start = {}, 0
        for name, dtype, shape in self._feeds:
            stop = start + math.prod(shape)
            feeds[name] = np.ascontiguousarray(batch[:, start:stop], dtype).reshape(*self._lead, *shape)
            start = stop
        try:
            results = self.session.run(names, feeds)
            joined = results[0] if self.metadata else np.hstack([result.reshape(rows, -1) for result in results])
        except Exception as cause:
            raise Error(f"onnxruntime could not run the model: {one_line(cause)}") from None
        return joined[:count]


def load(path: str | os.PathLike[str], device: str = "cpu") -> Model:
    """Open an ONNX file to run on "cpu", "cuda" or "webgpu". It never falls back to another device."""
    try:
        content = Path(path).read_bytes()
    except OSError as cause:
        raise Error(f"cannot read {path}: {cause.strerror}") from None
    return Model(content, Path(path).resolve().parent, device)
