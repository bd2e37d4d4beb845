"""NVIDIA's own compiler accepts the kernel, as CuPy would hand it over."""

import ctypes
import re
from importlib.metadata import files

import numpy as np
import pytest

from tensorplan.kernels import gather_nd
from tests.kernels import cupy_on_cpu

pytest.importorskip("nvidia.cu13")


@pytest.fixture(scope="module")
def nvrtc():
    libraries = [file for file in files("nvidia-cuda-nvrtc") if ".so" in file.name]
    builtins_first = sorted(libraries, key=lambda file: "builtins" not in file.name)
    return [ctypes.CDLL(str(file.locate())) for file in builtins_first][-1]


def compiled(nvrtc, code, options):
    """The PTX, and the log of turning it into machine code."""
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"gather_nd.cu", 0, None, None)
    flags = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), flags)

    def text(part):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return buffer.value.decode()

    assert status == 0, text("ProgramLog")
    return text("PTX"), text("ProgramLog")


@pytest.mark.parametrize("word_bytes", [1, 2, 4, 8, 16])
@pytest.mark.parametrize(("index_bytes", "architecture"), [(4, "sm_75"), (8, "sm_90")])
def test_it_compiles_without_spills(nvrtc, cuda_on_cpu, word_bytes, index_bytes, architecture):
    kernel = cuda_on_cpu._kernel(word_bytes, index_bytes)
    options = *kernel.options, f"-arch={architecture}", "--ptxas-options=-v"
    ptx, log = compiled(nvrtc, kernel.code, options)
    assert "warning" not in log
    assert " 0 bytes stack frame, 0 bytes spill stores" in log
    assert f"gather_nd_param_4[{cuda_on_cpu._LAYOUT.itemsize}]" in ptx
    assert bool(re.search(r"ld\.global\.nc\.v4\.[ub]32", ptx)) == (word_bytes == 16)


def test_the_work_is_done_on_the_tables_own_gpu(cuda_on_cpu):
    with cupy_on_cpu.Device(1):
        table = cupy_on_cpu.asarray(np.arange(6.0).reshape(3, 2))
    assert gather_nd(table, np.array([[2]])).device.id == 1
