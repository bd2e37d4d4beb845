"""What the real TFLite Micro interpreter makes of a file."""

import os
import re
from contextlib import contextmanager
from tempfile import TemporaryFile

import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter

from tests.formats.tflite.oracle import unpacked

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


def outputs(path, arena_size=AMPLE, runs=2):
    """The bytes of each output in each of some runs on seeded inputs."""
    interpreter = Interpreter.from_file(str(path), arena_size=arena_size)
    main, random, found = unpacked(path).subgraphs[0], np.random.default_rng(0), []
    for _ in range(runs):
        for index in range(len(main.inputs)):
            details = interpreter.get_input_details(index)
            dtype = np.dtype(details["dtype"])
            low, high = (-128, 128) if dtype == np.int8 else (1, 4)
            drawn = random.uniform(low, high, details["shape"])
            interpreter.set_input(np.asarray(drawn).astype(dtype), index)
        interpreter.invoke()
        found += [interpreter.get_output(index).tobytes() for index in range(len(main.outputs))]
    return found
