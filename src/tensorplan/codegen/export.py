"""A model as an object file, which needs no runtime."""

import ctypes
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorplan.codegen import team
from tensorplan.codegen.c_source import (
    example_of,
    header_of,
)
from tensorplan.codegen.emitter import Function, Routine, reachable
from tensorplan.codegen.entry import WRONG_SIZES, Code, code_of
from tensorplan.codegen.frontend import program_of
from tensorplan.codegen.isa import Processor, processor
from tensorplan.codegen.machine import Library, compiled, module_of, target_machine
from tensorplan.codegen.memory import ALIGNMENT
from tensorplan.codegen.values import I64, POINTER, Val
from tensorplan.errors import LimitError
from tensorplan.ir import DType, Model

_MARK = b"tensorplan: the weights start here"
_MOST_WEIGHT_BYTES = 2**31 - 2**26  # what code can reach by 32-bit offsets

EXAMPLE = "example.c"


class Export(NamedTuple):
    files: dict[str, bytes | bytearray]
    target: Processor
    dims: list[str]  # that stay open
    arena_bytes: int | None  # None if it depends on those
    weight_bytes: int
    kernels: int


def exported(model: Model, cpu: str | None, *, bfloat16: bool) -> Export:
    target = processor(cpu)
    code = code_of(program_of(model, target.isa, allows_bfloat16=bfloat16), target.isa)
    arena_bytes = None if code.symbols else _arena_bytes(code)
    files: dict[str, bytes | bytearray] = {
        "model.o": _object(code, target),
        "model.h": header_of(code, target, arena_bytes).encode(),
        EXAMPLE: _stamped(example_of(code)).encode(),
    }
    return Export(
        files, target, code.symbols, arena_bytes, code.constants.nbytes, len(code.kernels)
    )


def _arena_bytes(code: Code) -> int:
    library, table = Library([code.prepare], processor()), (ctypes.c_int64 * code.slots)()
    table[team.THREADS] = 1
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address(code.prepare))(table)
    if table[team.ARENA_BYTES] == WRONG_SIZES:
        raise LimitError("the model's tensors are too large")
    return int(table[team.ARENA_BYTES]) + ALIGNMENT


def _object(code: Code, target: Processor) -> bytearray:
    """LLVM would be slow to read the weights as text, so it leaves room for them."""
    if (size := max(code.constants.nbytes, ALIGNMENT)) > _MOST_WEIGHT_BYTES:
        raise LimitError("an object file cannot hold weights of 2 GB or more")
    head, rest = f"[{len(_MARK)} x i8]", f"[{size - len(_MARK)} x i8]"
    weights = (
        f"@weights = internal externally_initialized constant <{{{head}, {rest}}}> "
        f'<{{{head} c"{_MARK.decode()}", {rest} zeroinitializer}}>, align {ALIGNMENT}\n'
    )
    public = [_sizes_routine(code), _run_routine(code)]
    text = weights + module_of(public, reachable(public))
    result = bytearray(compiled(text, target_machine(target, is_jit=False)))
    for _ in code.constants.fill(np.frombuffer(result, np.uint8, size, result.index(_MARK))):
        pass
    return result


def _prepared(fn: Function, code: Code, dims: Val) -> tuple[Val, Val]:
    """A table on the stack, and whether the sizes fit."""
    table, fits = fn.stack(8 * code.slots), fn.lift(True, DType.BOOL)
    for slot in range(team.HEADER_SLOTS):
        (table + 8 * slot).store(fn.lift(int(slot == team.THREADS)))
    for number in range(len(code.symbols)):
        (table + 8 * (team.HEADER_SLOTS + number)).store(dim := (dims + 8 * number).load(I64))
        fits &= dim > 0
    fn.invoke(code.prepare, table)
    return table, fits & (table + 8 * team.ARENA_BYTES).load(I64).compare("ne", WRONG_SIZES)


def _sizes_routine(code: Code) -> Routine:
    fn = Function("", [POINTER, POINTER], is_hot=False)
    dims, sizes = fn.parameters
    table, fits = _prepared(fn, code, dims)
    sizes.store(fits.select((table + 8 * team.ARENA_BYTES).load(I64) + ALIGNMENT, WRONG_SIZES))
    for number, slot in enumerate((slot for slots in code.output_slots for slot in slots), 1):
        (sizes + 8 * number).store((table + 8 * slot).load(I64))
    return fn.finish("model_measure")


def _run_routine(code: Code) -> Routine:
    fn = Function("", [POINTER] * 4, is_hot=False)
    dims, arena, tensors, status = fn.parameters
    table, fits = _prepared(fn, code, dims)
    (table + 8 * team.ARENA).store(arena + (-arena.convert("ptrtoint", I64) & ALIGNMENT - 1))
    (table + 8 * team.WEIGHTS).store(Val(fn, POINTER, 1, "@weights"))
    for number in range(len(code.program.inputs) + len(code.program.outputs)):
        slot = team.HEADER_SLOTS + len(code.symbols) + number
        (table + 8 * slot).store((tensors + 8 * number).load(POINTER))
    with fn.when(fits):
        fn.invoke(code.run, table)
    status.store(fits.select(table.load(I64), WRONG_SIZES))
    return fn.finish("model_call")


def is_edited(example: Path) -> bool:
    """Whether there is a file here that is not an example as it was written."""
    if not example.is_file():
        return False
    text = example.read_text(encoding="utf-8", errors="replace")
    return text != _stamped(text.partition("\n")[2])


def _stamped(source: str) -> str:
    checksum = zlib.crc32(source.encode())
    return f"/* Once edited, this file is not written over. Checksum: {checksum:08x} */\n{source}"
