"""The device and precision of training, and the processes that `torchrun` starts."""

import atexit
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from torch import distributed


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


@cache
def has_bfloat16(on: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulation is slower than float32."""
    if on.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def mixed_precision(on: torch.device, wanted: bool = True) -> torch.autocast:
    return torch.autocast(on.type, torch.bfloat16, enabled=wanted and has_bfloat16(on))


def full_precision() -> AbstractContextManager[None]:
    """Makes a GPU's float32 convolutions repeatable and true float32, as on the device."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def one_blas_thread() -> AbstractContextManager[object]:
    """NumPy's and SciPy's idle threads spin, and starve PyTorch's when calls alternate."""
    return _pools().limit(limits=1, user_api="blas")


def rank() -> int:
    """This process's number. Process 0 alone judges and writes."""
    return int(os.environ.get("RANK", 0)) if _under_torchrun() else 0


def processes() -> int:
    """Join the other processes of a `torchrun` job, if there is one, and count them."""
    if not _under_torchrun():
        return 1
    if not distributed.is_initialized():
        if device().type == "cuda":
            torch.cuda.set_device(device())
        distributed.init_process_group()
        atexit.register(distributed.destroy_process_group)  # joining twice can hang
    return distributed.get_world_size()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch within this block, and leave the caller's random state as it was."""
    on = device()
    with torch.random.fork_rng([on] if on.type == "cuda" else []), full_precision():
        torch.manual_seed(seed)
        yield


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (only libraries that are loaded are found)

    return ThreadpoolController()


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ
