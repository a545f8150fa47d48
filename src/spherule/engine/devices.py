"""Where dense rows are computed on. Sparse rows always stay on the CPU."""

import sys
from importlib.util import find_spec
from typing import Any, Literal, get_args

from spherule.errors import DeviceUnavailableError, InvalidOptionError

Device = Literal["cpu", "cuda"]


def require_device(device: str) -> None:
    """Raise unless the device can be used. CUDA stays unstarted, so the process may fork."""
    if device not in get_args(Device):
        raise InvalidOptionError(f"device={device!r} is not one of: {', '.join(get_args(Device))}.")
    if device == "cpu" or ("torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()):
        return
    if not (find_spec("torch") and find_spec("triton")):
        raise DeviceUnavailableError(
            "device='cuda' needs PyTorch and Triton. In spherule's folder, run "
            'pip install ".[gpu]".'
        )
    import torch

    if not torch.cuda.device_count():
        raise DeviceUnavailableError(
            "device='cuda' needs an NVIDIA GPU, and PyTorch finds none. Check the driver with "
            "nvidia-smi, or use device='cpu'."
        )


def is_on_gpu(given: Any) -> bool:
    return getattr(given, "is_cuda", False) is True
