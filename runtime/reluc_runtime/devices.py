"""Starting ONNX Runtime on a device. Every node runs there, or the user is told what to do; nothing falls back."""

import functools
import importlib.metadata
import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from reluc_runtime.base.errors import Error, one_line

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtEpDevice, SessionOptions

Device = Literal["cpu", "cuda", "webgpu"]

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
FATAL_ONLY = 4  # A level of onnxruntime's log.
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
    """A session that runs every node on `device`. External data is looked up in `folder`."""
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # The variable comes too late if the user imported it first.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY  # Its errors reach the user through ours.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    if device == "cpu":
        return onnxruntime.InferenceSession(content, options, providers=[CPU_PROVIDER], enable_fallback=False)
    return _open_on_gpu(content, options, device)


def _open_on_gpu(content: bytes, options: "SessionOptions", device: Device) -> "InferenceSession":
    import onnxruntime

    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if device == "cuda":
        _load_cuda()
        providers = [(CUDA_PROVIDER, {"use_tf32": "0"})]  # TF32 keeps only 10 bits of each factor.
    else:
        _add_webgpu(options)
        providers = None
    try:
        session = onnxruntime.InferenceSession(content, options, providers=providers, enable_fallback=False)
    except Exception as cause:  # onnxruntime's exceptions share no other base.
        raise_outside_cause(cause)
        raise Error(
            f"the model cannot run wholly on {device}: {REMEDIES[device]}, "
            f'and export with dtype="float32" and target="gpu" ({one_line(cause)})'
        ) from None
    if session.get_providers()[0] == CPU_PROVIDER:
        raise Error(f"onnxruntime could not start its {device} provider: {REMEDIES[device]}")
    return session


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


def _add_webgpu(options: "SessionOptions") -> None:
    gpus = _webgpu_devices()
    if not gpus:
        raise Error(f'device="webgpu", but no GPU was found: {REMEDIES["webgpu"]}')
    options.add_provider_for_devices(gpus[:1], {})


@functools.cache  # The plugin can be registered only once.
def _webgpu_devices() -> list["OrtEpDevice"]:
    import onnxruntime

    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        raise Error('device="webgpu" needs its plugin: run `pip install onnxruntime-ep-webgpu`') from None
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
