"""A program's two functions: `prepare` works out sizes and offsets, and `run` calls the kernels.

Both take the run's table of int64: the header that `team` names, the open dims, the addresses of
the inputs and the outputs, and then all that `prepare` finds.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from tensorplan.codegen import team
from tensorplan.codegen.emitter import Function, Routine
from tensorplan.codegen.expressions import Buffer
from tensorplan.codegen.isa import Isa
from tensorplan.codegen.kernel import KernelFunction, Launch
from tensorplan.codegen.memory import ALIGNMENT, Constants, bytes_of, stacked
from tensorplan.codegen.sizes import DimEmitter
from tensorplan.codegen.steps import (
    Attention,
    Block,
    Choice,
    Depthwise,
    Product,
    Program,
    Reduction,
    Repeat,
    Scatter,
    Step,
    Winograd,
)
from tensorplan.codegen.templates.attention import attention
from tensorplan.codegen.templates.depthwise import depthwise
from tensorplan.codegen.templates.loops import loop, reduction, scatter
from tensorplan.codegen.templates.products import product
from tensorplan.codegen.templates.winograd import winograd
from tensorplan.codegen.values import I64, POINTER, Val, least
from tensorplan.ir import Dim, DType, Expr
from tensorplan.ir.dims import symbol, symbols, typical

WRONG_SIZES = -1
"""The status of a run at sizes that the program is not for. A positive one numbers a failure."""

_THREADS = "number of threads"
_LARGE_BYTES = 4 << 20
_MOST_BYTES = 2**46
_TEMPLATES: dict[type[Step], Callable[[KernelFunction, Any], Launch]] = {
    Step: loop,
    Scatter: scatter,
    Reduction: reduction,
    Product: product,
    Depthwise: depthwise,
    Winograd: winograd,
    Attention: attention,
}


class Code(NamedTuple):
    program: Program
    prepare: Routine
    run: Routine
    constants: Constants
    symbols: list[str]  # the open dims, in the table's order
    slots: int  # in the table
    output_slots: list[list[int]]  # of each output's dims
    kernels: list[Step]  # in the order of their ticks
    borrowed: list[Buffer]  # constants whose addresses follow those of the outputs


def code_of(program: Program, isa: Isa, *, borrows: bool = False) -> Code:
    """With `borrows`, large tables stay where they are, so only the rows in use take memory."""
    read = (buffer for step in program.body.steps() for buffer in step.reads())
    large = (b for b in read if borrows and b.is_in_file and typical(bytes_of(b)) >= _LARGE_BYTES)
    return _Writer(program, isa, list(dict.fromkeys(large))).code()


def _largest(fn: Function, numbers: Iterable[Val]) -> Val:
    return reduce(lambda a, b: a.intrinsic("smax", b), numbers, fn.lift(0))


class _Writer:
    def __init__(self, program: Program, isa: Isa, borrowed: list[Buffer]) -> None:
        self._program, self._isa, self._borrowed = program, isa, borrowed
        dims = (dim for port in program.inputs for dim in port.shape)
        self._symbols = list(dict.fromkeys(name for dim in dims for name in sorted(symbols(dim))))
        ports = [port.buffer for port in (*program.inputs, *program.outputs)]
        keys: list[object] = [*range(team.HEADER_SLOTS), *self._symbols, *ports, *borrowed]
        self._slots: dict[object, int] = {(key,): at for at, key in enumerate(keys)}
        self._named = {name: self._slots[name,] for name in self._symbols} | {
            _THREADS: team.THREADS
        }
        self._launches = {
            step: _TEMPLATES[type(step)](
                KernelFunction(step.kind.lower(), isa, symbol(_THREADS)), step
            )
            for step in program.body.steps()
        }
        self._numbers = {step: number for number, step in enumerate(self._launches, 1)}
        self._counters: set[str] = set()

    def code(self) -> Code:
        program = self._program
        run = Function("run", [POINTER], is_hot=False)
        team.start_clock(run.parameters[0])
        self._write_block(run, program.body)
        outputs = [[*map(self._slot, port.shape)] for port in program.outputs]
        constants = Constants.of(key for key in self._slots if isinstance(key, Buffer) and key.data)
        prepare = self._prepare(constants)
        sizes = self._symbols, len(self._slots), outputs
        return Code(
            program, prepare, run.finish(), constants, *sizes, list(self._launches), self._borrowed
        )

    def _slot(self, key: object) -> int:
        """Of a dim's value, a buffer's offset, or whether a block's guards hold."""
        return self._slots.setdefault(key, len(self._slots))

    def _slots_of(self, argument: Dim | Buffer) -> list[int]:
        if not isinstance(argument, Buffer):
            return [self._slot(argument)]
        if (argument,) in self._slots:
            return [self._slots[argument,], self._slot(0)]
        return [team.WEIGHTS if argument.data else team.ARENA, self._slot(argument)]

    # run

    def _write_block(self, fn: Function, block: Block) -> None:
        table = fn.parameters[0]
        holds = (table + 8 * self._slot(block)).load(I64) > 0
        with fn.when(~holds):
            table.store(fn.lift(WRONG_SIZES))
        with fn.when(holds):
            for item in block.items:
                if isinstance(item, Step):
                    self._write_call(fn, item)
                    continue
                # After a failure, what this would read may never have been written.
                with fn.when(table.load(I64).compare("eq", 0)):
                    if isinstance(item, Choice):
                        self._write_choice(fn, item)
                    elif isinstance(item, Repeat):
                        self._write_repeat(fn, item)

    def _write_call(self, fn: Function, step: Step) -> None:
        launch = self._launches[step]
        arguments = [launch.items, step.work, *launch.arguments]
        slots = fn.constants(
            [self._numbers[step], *(s for x in arguments for s in self._slots_of(x))]
        )
        fn.invoke(team.dispatcher(self._isa), fn.parameters[0], fn.address(launch.routine), slots)

    def _write_choice(self, fn: Function, choice: Choice) -> None:
        base, offset = (fn.parameters[0] + 8 * at for at in self._slots_of(choice.condition.buffer))
        is_true = (base.load(POINTER) + offset.load(I64)).load(DType.UINT8) > 0
        for block, condition in zip(choice.blocks, (is_true, ~is_true), strict=True):
            with fn.when(condition):
                self._write_block(fn, block)

    def _write_repeat(self, fn: Function, repeat: Repeat) -> None:
        table, (body,) = fn.parameters[0], repeat.blocks
        self._counters.add(repeat.counter)
        self._named[repeat.counter] = self._slot((repeat.counter,))
        arguments = (x for step in body.steps() for x in self._launches[step].arguments)
        moving = {x: None for x in arguments if isinstance(x, Expr) and repeat.counter in x.symbols}
        with fn.loop(0, (table + 8 * self._slot(repeat.trips)).load(I64)) as trip:
            (table + 8 * self._named[repeat.counter]).store(fn.lift(trip))
            formulas = DimEmitter(fn, self._named)
            for dim in moving:
                (table + 8 * self._slot(dim)).store(formulas(dim))
            self._write_block(fn, body)

    # prepare

    def _prepare(self, constants: Constants) -> Routine:
        fn = Function("prepare", [POINTER], is_hot=False)
        table, formulas = fn.parameters[0], DimEmitter(fn, self._named)
        found: dict[object, Val] = {b: fn.lift(at) for b, at in constants.offsets.items()}
        ends: dict[Buffer, Val] = {}
        height = fn.lift(0)
        for buffer, below in stacked(self._lifetimes()).items():
            size = formulas(bytes_of(buffer) + ALIGNMENT - 1).intrinsic("smax", 0) & -ALIGNMENT
            found[buffer] = _largest(fn, (ends[other] for other in below))
            ends[buffer] = found[buffer] + least(size, _MOST_BYTES)
            height = height.intrinsic("smax", ends[buffer])
        for port in self._program.outputs:
            formulas(bytes_of(port.buffer))  # which must not overflow
        for key in self._slots:
            if isinstance(key, int | Expr) and self._counters.isdisjoint(symbols(key)):
                found[key] = formulas(key)
        blocks = {
            block: [formulas(x) >= 0 for x in block.guards] for block in self._program.body.walk()
        }
        is_sound = formulas.is_sound & (height < _MOST_BYTES)
        for block, guards in blocks.items():
            found[block] = reduce(Val.__and__, guards, is_sound).convert("zext", I64)
        found[team.WORK,] = _largest(fn, (found[step.work] for step in self._launches))
        found[team.ARENA_BYTES,] = (found[self._program.body] > 0).select(height, WRONG_SIZES)
        for key, value in found.items():
            (table + 8 * self._slot(key)).store(value)
        return fn.finish()

    def _lifetimes(self) -> dict[Buffer, tuple[int, int]]:
        lifetimes: dict[Buffer, tuple[int, int]] = {}
        for time, buffers in enumerate(self._touched(self._program.body)):
            for buffer in buffers:
                if not buffer.data and (buffer,) not in self._slots:
                    lifetimes[buffer] = lifetimes.get(buffer, (time,))[0], time
        return lifetimes

    def _touched(self, block: Block) -> Iterator[list[Buffer]]:
        """What is in use at each moment. All that a loop touches lasts as long as the loop."""
        for item in block.items:
            if isinstance(item, Step):
                yield [x for x in self._launches[item].arguments if isinstance(x, Buffer)]
            elif isinstance(item, Choice):
                yield [item.condition.buffer]
                for inner in item.blocks:
                    yield from self._touched(inner)
            else:
                yield [buffer for buffers in self._touched(item.blocks[0]) for buffer in buffers]
