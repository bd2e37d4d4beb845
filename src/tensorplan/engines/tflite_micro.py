"""TFLite Micro's interpreter, as built for this machine, with its reference kernels."""

from collections.abc import Sequence
from importlib import metadata

from tensorplan.engines.base import RunError
from tensorplan.engines.compilers.calling import logged_call
from tensorplan.ir import Array

TITLE, EXTRA = "TFLite Micro", "tflite-micro"
POINTER_BITS = 64  # it has wheels for no other machines


def installed_version() -> str | None:
    try:
        return metadata.version("tflite-micro")
    except metadata.PackageNotFoundError:
        return None


def run(contents: bytes, arena_bytes: int, inputs: Sequence[Array]) -> list[Array]:
    """Runs a file once. That is done in a child process, as some of its failures abort."""
    call = logged_call(TITLE, _run, contents, arena_bytes, inputs)
    if call.result is None:
        raise RunError(f"{TITLE} fails: {' '.join(call.log.splitlines()[:2]) or call.error:.300}")
    return call.result


def _run(contents: bytes, arena_bytes: int, inputs: Sequence[Array]) -> list[Array]:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(contents, arena_size=arena_bytes)
    for index, array in enumerate(inputs):
        interpreter.set_input(array, index)
    interpreter.invoke()
    outputs = runtime.convert_bytearray_to_object(contents).subgraphs[0].outputs
    return [interpreter.get_output(index) for index in range(len(outputs))]
