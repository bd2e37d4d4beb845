"""Stands in for CuPy, so that the real launcher runs the real kernel on the CPU.

A load that a GPU would refuse as misaligned stops the process.
"""

import ctypes
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np

entered = [0]


class Device:
    def __init__(self, id=None):
        self.id = entered[-1] if id is None else id

    def __enter__(self):
        entered.append(self.id)

    def __exit__(self, *_):
        entered.pop()


cuda = SimpleNamespace(Device=Device)


class ndarray(np.ndarray):
    __module__ = "cupy"
    device = Device(0)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def get(self):
        return self.view(np.ndarray)


def _on_device(function):
    def made(*arguments):
        array = function(*arguments).view(ndarray)
        array.device = Device()
        return array

    return made


asarray, ascontiguousarray, empty, zeros = map(
    _on_device, (np.asarray, np.ascontiguousarray, np.empty, np.zeros)
)


class RawKernel:
    def __init__(self, code, name, options):
        self.code, self.options = code, options
        header = Path(__file__).with_name("cuda_on_cpu.h")
        checks = "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"
        with TemporaryDirectory() as folder:
            library = f"{folder}/{name}.so"
            command = "c++", "-xc++", "-std=c++17", "-O1", "-shared", "-fPIC", *checks, *options
            source = f'#include "{header}"\n{code}\nLAUNCHER'
            subprocess.run([*command, "-o", library, "-"], input=source, text=True, check=True)
            self._launch = ctypes.CDLL(library).launch

    def __call__(self, grid, block, arguments):
        assert 0 < block[0] * block[1] <= 1024
        assert 0 < grid[0] < 2**31
        assert 0 < grid[1] < 2**16
        held = [np.array(a.data.ptr if isinstance(a, ndarray) else a) for a in arguments]
        pointers = np.array([argument.ctypes.data for argument in held])
        self._launch(np.uint32([*grid, *block]).ctypes, pointers.ctypes)
