"""Starting ONNX Runtime on a device. All work on the points is done there, or the user is told why it cannot be."""

import functools
import importlib.metadata
import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from reluc_runtime.base.errors import Error, one_line

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtEpDevice, SessionOptions

    from reluc_runtime.placement import CpuNode

Device = Literal["cpu", "cuda", "webgpu"]

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
FATAL_ONLY = 4  # A level of onnxruntime's log.
MOST_OPERATORS_NAMED = 8
SIGN_OF_OLD_RUNTIME = "invalid ort_version_supported"  # How onnxruntime turns down a plugin that is newer than itself.
SMALLEST_MODEL = '<ir_version: 8, opset_import: ["": 13]> model (float[1] x) => (float[1] y) { y = Relu(x) }'
REMEDIES = {
    "cuda": "check the NVIDIA driver, and run `pip install 'onnxruntime-gpu[cuda,cudnn]'`",
    "webgpu": "check the GPU driver and the Vulkan loader",
}
# How onnxruntime, its GPU providers, protobuf and the system's loader say that memory ran out, in lower case.
SIGNS_OF_NO_MEMORY = (
    "bad_alloc",
    "bad allocation",
    "out of memory",
    "cannot allocate memory",
    "failed to allocate",
    "alloc failed",
    "failed to map segment",
    "pthread_create failed",  # There is no room for a thread's stack.
)


def raise_outside_cause(failure: BaseException) -> None:
    """If a native library failed through no fault of the model, raise what did happen: a signal, or a lack of memory.

    Such libraries wrap those in exceptions of their own. Ctrl-C during an import, for one, becomes an ImportError.
    """
    cause: BaseException | None = failure
    while cause is not None:
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
        if isinstance(cause, MemoryError) or any(sign in str(cause).lower() for sign in SIGNS_OF_NO_MEMORY):
            raise MemoryError(f"out of memory; free some, or use a smaller model ({one_line(cause)})") from None
        cause = cause.__cause__
    if isinstance(failure, ImportError):
        raise Error(f"a library cannot be imported; install reluc again ({one_line(failure)})") from None


def open_session(content: bytes, folder: Path, device: Device) -> "InferenceSession":
    """A session that does all its work on the points on `device`. External data is looked up in `folder`."""
    import onnxruntime

    if device == "cpu":
        return onnxruntime.InferenceSession(content, _options(folder), providers=[CPU_PROVIDER], enable_fallback=False)
    return _open_on_gpu(content, folder, device)


def open_unoptimised(content: bytes, folder: Path) -> "InferenceSession":
    """A CPU session that runs each node as it is written. It is for a few points, so it keeps no threads or memory."""
    import onnxruntime

    options = _options(folder)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(content, options, providers=[CPU_PROVIDER], enable_fallback=False)


def _options(folder: Path) -> "SessionOptions":
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # The variable comes too late if the user imported it first.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY  # Its errors reach the user through ours.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    return options


def _open_on_gpu(content: bytes, folder: Path, device: Device) -> "InferenceSession":
    from onnx import TensorProto

    from reluc_runtime.placement import Placement

    placement = Placement(content)
    if device == "webgpu" and TensorProto.DOUBLE in (tensor.type.tensor_type.elem_type for tensor in placement.inputs):
        raise Error('WebGPU has no float64, and this file is float64: export it with dtype="float32"')
    _require_provider(device)

    named = placement.model.SerializeToString()
    for optimise in (True, False):  # The optimiser makes nodes that cannot be judged. Without it, all are the file's.
        try:
            session = _start(named, folder, device, optimise)
        except Exception as cause:  # onnxruntime's exceptions share no other base.
            raise_outside_cause(cause)
            raise Error(f"onnxruntime cannot open the model on {device}: {one_line(cause)}") from None
        misplaced = placement.misplaced(_nodes_on_cpu(session))
        if not misplaced:
            return session
    operators = placement.describe(misplaced)
    if len(operators) > MOST_OPERATORS_NAMED:
        operators[MOST_OPERATORS_NAMED:] = ["others"]
    raise Error(
        f"the model cannot run wholly on {device}: onnxruntime's {device} provider does not take its "
        f'{", ".join(operators)}, which would run on the CPU. Use device="cpu", or export it with target="gpu"'
    )


def _require_provider(device: Device) -> None:
    """Start the provider on a model that cannot be at fault, so that only its own failure is blamed on the driver."""
    from onnx.parser import parse_model

    try:
        session = _start(parse_model(SMALLEST_MODEL).SerializeToString(), Path(), device, optimise=False)
    except Error:
        raise
    except Exception as cause:
        raise_outside_cause(cause)
        if SIGN_OF_OLD_RUNTIME in str(cause):
            raise Error(
                f"this onnxruntime is too old for its {device} plugin: run `pip install -U onnxruntime`"
            ) from None
        _, _, reason = str(cause).rpartition(" was false. ")  # Before that come C++ signatures and a failed condition.
        raise Error(
            f"onnxruntime could not start its {device} provider: {REMEDIES[device]} ({one_line(reason)})"
        ) from None
    if session.get_providers()[0] == CPU_PROVIDER:
        raise Error(f"onnxruntime could not start its {device} provider: {REMEDIES[device]}")


def _start(content: bytes, folder: Path, device: Device, optimise: bool) -> "InferenceSession":
    """A session on a GPU, which leaves to the CPU whatever its provider does not take."""
    import onnxruntime

    options = _options(folder)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if device == "cuda":
        _load_cuda()
        providers = [(CUDA_PROVIDER, {"use_tf32": "0"})]  # TF32 keeps only 10 bits of each factor.
    else:
        _add_webgpu(options, optimise)
        providers = None
    return onnxruntime.InferenceSession(content, options, providers=providers, enable_fallback=False)


def _nodes_on_cpu(session: "InferenceSession") -> list["CpuNode"]:
    """They include those within an If or a loop, but not the copies to and from the GPU."""
    from reluc_runtime.placement import CpuNode

    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == CPU_PROVIDER]
    return [CpuNode(node.name, node.op_type) for part in parts for node in part.get_nodes()]


def _load_cuda() -> None:
    import onnxruntime

    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise Error(f'device="cuda", but this onnxruntime has no CUDA provider: {_how_to_get_cuda()}')
    onnxruntime.preload_dlls()


def _how_to_get_cuda() -> str:
    if not _installed("onnxruntime-gpu"):
        return "run `pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'`"
    return "onnxruntime has overwritten onnxruntime-gpu; run `pip install --force-reinstall --no-deps onnxruntime-gpu`"


def _installed(package: str) -> bool:
    return any(importlib.metadata.distributions(name=package))


def _add_webgpu(options: "SessionOptions", optimise: bool) -> None:
    gpus = _webgpu_devices()
    if not gpus:
        raise Error(f'device="webgpu", but no GPU was found: {REMEDIES["webgpu"]}')
    settings = {} if optimise else {"preferredLayout": "NCHW"}  # For its own layout, Transposes are always rewritten.
    options.add_provider_for_devices(gpus[:1], settings)


@functools.cache  # The plugin can be registered only once.
def _webgpu_devices() -> list["OrtEpDevice"]:
    import onnxruntime

    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        raise Error('device="webgpu" needs its plugin: run `pip install onnxruntime-ep-webgpu`') from None
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
