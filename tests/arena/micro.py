"""What the real TFLite Micro interpreter makes of a file."""

import faulthandler
import os
import re
from contextlib import contextmanager
from tempfile import TemporaryFile

import numpy as np
import pytest

from tests.formats.tflite.oracle import schema, unpacked

Interpreter = pytest.importorskip("tflite_micro.python.tflite_micro.runtime").Interpreter
AMPLE = 2**24


@contextmanager
def _captured_stderr():
    saved = os.dup(2)
    with TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def allocations(path):
    """Its `total`, `head` and `tail`."""
    interpreter = Interpreter.from_file(str(path), arena_size=AMPLE)
    with _captured_stderr() as log:
        interpreter.print_allocations()
        log.seek(0)
        found = re.findall(r"Arena allocation (\w+) (\d+)", log.read())
    return {part: int(size) for part, size in found}


def runs(path, arena_size=AMPLE):
    """Whether it loads and runs. That is tried in a fork, as some failures abort."""
    if not (child := os.fork()):
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            outputs(path, arena_size, times=1)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def outputs(path, arena_size=AMPLE, times=2):
    """The bytes of each output in each of some runs on seeded inputs."""
    interpreter = Interpreter.from_file(str(path), arena_size=arena_size)
    root, random, found = unpacked(path), np.random.default_rng(0), []
    main, codes = root.subgraphs[0], [code.builtinCode for code in root.operatorCodes]
    is_positive = {schema.BuiltinOperator.DIV, schema.BuiltinOperator.RSQRT} & set(codes)
    for _ in range(times):
        for index in range(len(main.inputs)):
            details = interpreter.get_input_details(index)
            dtype = np.dtype(details["dtype"])
            low, high = (-128, 128) if dtype == np.int8 and not is_positive else (1, 4)
            drawn = random.uniform(low, high, details["shape"])
            interpreter.set_input(np.asarray(drawn).astype(dtype), index)
        interpreter.invoke()
        found += [interpreter.get_output(index).tobytes() for index in range(len(main.outputs))]
    return found
