"""What deploying code asks of Paddle besides inference: its version, and which devices it has."""

import importlib.util
from types import ModuleType
from typing import Any

import jax

PADDLE_VERSION = "3.3.1"  # whose API we follow


def answers_for(version: ModuleType | None) -> dict[str, dict[str, Any]]:
    """The attributes of each module of the stand-in.

    Args:
        version: `paddle.version` where Paddle is installed. The answers must then be its own.
    """
    if version is None:
        major, minor, patch = PADDLE_VERSION.split(".")
        numbers = {"full_version": PADDLE_VERSION, "major": major, "minor": minor, "patch": patch}
        answers = _about_devices(_Devices(uses_gpus=True)) | {"paddle.version": numbers}
    elif _is_for_the_cpu_alone(version):
        answers = _about_devices(_Devices(uses_gpus=False))
    else:
        answers = {"paddle": {}}
    answers["paddle"]["__version__"] = version.full_version if version else PADDLE_VERSION
    return answers


def _is_for_the_cpu_alone(version: ModuleType) -> bool:
    toolkits = (getattr(version, f"{x}_version", None) for x in ("cuda", "hip", "xpu_xre"))
    has_plugin = importlib.util.find_spec("paddle_custom_device")
    return not has_plugin and all(x in (None, "False") for x in toolkits)


class _Devices:
    """JAX's devices, under Paddle's names. No back end starts before the first question."""

    def __init__(self, uses_gpus: bool) -> None:
        self._uses_gpus, self._chosen = uses_gpus, ""

    def gpu_count(self) -> int:
        return jax.local_device_count() if self._uses_gpus and jax.default_backend() == "gpu" else 0

    def get_device(self) -> str:
        return self._chosen or ("gpu:0" if self.gpu_count() else "cpu")

    def set_device(self, device: str) -> None:
        """As in Paddle, a predictor's device is that of its config."""
        known = ["cpu", *(f"gpu:{i}" for i in range(self.gpu_count()))]
        if (name := "gpu:0" if device == "gpu" else device) not in known:
            raise ValueError(f"set_device: expected one of {known}, received {device!r}")
        self._chosen = name


def _about_devices(devices: _Devices) -> dict[str, dict[str, Any]]:
    functions: dict[str, Any] = {
        "get_device": devices.get_device,
        "set_device": devices.set_device,
        "is_compiled_with_cuda": lambda: devices.gpu_count() > 0,
        "is_compiled_with_custom_device": lambda device_type: False,
        "is_compiled_with_rocm": lambda: False,
        "is_compiled_with_xpu": lambda: False,
    }
    return {
        "paddle": dict(functions),
        "paddle.device": functions,
        "paddle.device.cuda": {"device_count": devices.gpu_count},
    }
