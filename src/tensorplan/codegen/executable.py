"""A compiled model in this process. Each run is one call, without the GIL, on memory of its own."""

import ctypes
from collections.abc import Mapping
from functools import cached_property, partial
from struct import Struct
from time import perf_counter_ns
from typing import Any

import numpy as np

from tensorplan.codegen import team
from tensorplan.codegen.batches import batch_of, share_out, slicing
from tensorplan.codegen.entry import WRONG_SIZES, code_of
from tensorplan.codegen.frontend import program_of
from tensorplan.codegen.isa import Processor, processor
from tensorplan.codegen.machine import Library
from tensorplan.codegen.memory import aligned_bytes
from tensorplan.codegen.steps import Step
from tensorplan.errors import MachineError, TensorplanError
from tensorplan.ir import Array, Model
from tensorplan.kernels.pool import call_helpers

_L2_BYTES, _MOST_SLICE_BYTES = 1 << 20, 8 << 20  # of a thread's arena
_OF_A_TABLE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_OF_A_TEAM = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_DATA_OFFSET = object.__basicsize__  # where NumPy's C interface keeps an array's address
_address_at = ctypes.c_size_t.from_address


class OtherInputs(TensorplanError):
    """The code is not for these inputs: they are wrong, or empty, or broadcast in a rare way."""


class FailedCheck(TensorplanError):
    """An index is out of range, or an integer is divided by zero."""


class _Workspace:
    """What one run at a time needs. It stays prepared for the shapes that it last saw."""

    def __init__(self, slots: int) -> None:
        self.table = (ctypes.c_int64 * slots)()
        self.address, self.arena = ctypes.addressof(self.table), aligned_bytes(0)
        self.shapes: list[object] | None = None
        self.outputs: list[tuple[str, tuple[int, ...], Any]] = []
        self.is_shared = False
        self.items_at_once = 0  # of a batch that is run in slices
        self.partners: list[_Workspace] = []  # in which other threads run slices of their own

    def reserve(self, arena_bytes: int) -> None:
        if arena_bytes > len(self.arena):
            self.arena = aligned_bytes(0)  # the old one goes first
            self.arena = aligned_bytes(arena_bytes)
        self.table[team.ARENA] = self.arena.ctypes.data


class CompiledModel:
    """Any number of threads may call it at once."""

    def __init__(
        self,
        model: Model,
        threads: int = 1,
        *,
        bfloat16: bool = False,
        cpu: Processor | str | None = None,
    ) -> None:
        """`cpu` is a processor whose instructions this machine has too."""
        if _address_at(id(probe := np.empty(1)) + _DATA_OFFSET).value != probe.ctypes.data:
            raise MachineError(f"the native backend does not know NumPy {np.__version__}'s arrays")
        target = cpu if isinstance(cpu, Processor) else processor(cpu)
        program = program_of(model, target.isa, allows_bfloat16=bfloat16)
        code, helper = code_of(program, target.isa, borrows=True), team.helper(target.isa)
        self._library = library = Library([code.prepare, code.run, helper], target)
        self._prepare, self._run = (
            _OF_A_TABLE(library.address(r)) for r in (code.prepare, code.run)
        )
        self._help = _OF_A_TEAM(library.address(helper))
        self._weights = aligned_bytes(code.constants.nbytes)
        for _ in code.constants.fill(self._weights):
            model.files.release_pages()
        # Each slice of a batch reads all the weights again, so more weights call for larger slices.
        self._roomy_bytes = min(max(len(self._weights) // 3, _L2_BYTES), _MOST_SLICE_BYTES)
        self._borrowed = [np.ascontiguousarray(b.data()) for b in code.borrowed if b.data]
        self._code, self._threads, self._idle = code, threads, list[_Workspace]()
        self._inputs = [(port.name, port.buffer.dtype.numpy) for port in program.inputs]
        self._defaults = {value.name for value in model.graph.inputs if value.data}
        self._addresses = Struct(f"{len(program.inputs) + len(program.outputs)}Q").pack_into
        self._first_address = 8 * (team.HEADER_SLOTS + len(code.symbols))

    def __call__(self, inputs: Mapping[str, Any], ticks: Array | None = None) -> dict[str, Array]:
        arrays = []
        for name, dtype in self._inputs:
            array = inputs.get(name)
            if not isinstance(array, np.ndarray) or array.dtype != dtype:
                raise OtherInputs(f"input '{name}' must be an array of {dtype}")
            arrays.append(array if array.flags.c_contiguous else array.copy())
        if self._defaults and not self._defaults.isdisjoint(inputs):
            raise OtherInputs("an input that has a default is given")
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self._code.slots)
        try:
            return self._run_in(space, arrays, ticks)
        finally:
            self._idle.append(space)

    def _run_in(
        self, space: _Workspace, arrays: list[Array], ticks: Array | None
    ) -> dict[str, Array]:
        table = space.table
        if [array.shape for array in arrays] != space.shapes:
            self._prepare_for(space, arrays)
        results = {name: np.empty(shape, dtype) for name, shape, dtype in space.outputs}
        addresses = [_address_at(id(x) + _DATA_OFFSET).value for x in (*arrays, *results.values())]
        table[team.TICKS] = 0 if ticks is None else ticks.ctypes.data
        if not space.items_at_once:
            self._run_at(space, addresses)
            return results
        tensors, batch, count = [*arrays, *results.values()], len(arrays[0]), space.items_at_once

        def run_slice(own: _Workspace, first: int) -> None:
            self._measure(own, min(count, batch - first))
            pairs = zip(addresses, tensors, strict=True)
            self._run_at(own, [at + first * (x.nbytes // batch) for at, x in pairs])

        spaces = [space, *space.partners] if ticks is None else [space]
        share_out([partial(run_slice, own) for own in spaces], range(0, batch, count))
        return results

    def _run_at(self, space: _Workspace, addresses: list[int]) -> None:
        self._addresses(space.table, self._first_address, *addresses)
        space.table[team.STATUS] = 0
        if space.is_shared:
            self._run_with_helpers(space)
        else:
            self._run(space.address)
        if status := space.table[team.STATUS]:
            if status == WRONG_SIZES:
                raise OtherInputs("the inputs' sizes do not fit together")
            raise FailedCheck(self._code.program.failures[status - 1])

    def _run_with_helpers(self, space: _Workspace) -> None:
        shared = np.zeros(team.team_bytes(self._threads) // 8, np.int64)
        space.table[team.TEAM] = shared.ctypes.data
        try:
            call_helpers([partial(self._help_with, shared, n) for n in range(1, self._threads)])
            self._run(space.address)
        finally:
            shared[0], space.table[team.TEAM] = team.ENDED, 0

    def _help_with(self, shared: Array, thread: int) -> None:
        self._help(shared.ctypes.data, thread, self._threads)

    def _prepare_for(self, space: _Workspace, arrays: list[Array]) -> None:
        code, table, sizes = self._code, space.table, dict[str, int]()
        space.shapes = None
        for port, array in zip(code.program.inputs, arrays, strict=True):
            pairs = zip(port.shape, array.shape, strict=False)
            shape = tuple(
                d if isinstance(d, int) else sizes.setdefault(str(d), n) for d, n in pairs
            )
            if shape != array.shape or len(port.shape) != array.ndim or not array.size:
                raise OtherInputs(f"input '{port.name}' has the shape {list(array.shape)}")
        for slot, name in enumerate(code.symbols, team.HEADER_SLOTS):
            table[slot] = sizes[name]
        first = self._first_address // 8 + len(arrays) + len(code.program.outputs)
        for slot, array in enumerate(self._borrowed, first):
            table[slot] = array.ctypes.data
        table[team.THREADS] = self._threads
        if (needed := self._measure(space)) == WRONG_SIZES:
            raise OtherInputs("the inputs' sizes do not fit together")
        space.outputs = [
            (port.name, tuple(table[slot] for slot in slots), port.buffer.dtype.numpy)
            for port, slots in zip(code.program.outputs, code.output_slots, strict=True)
        ]
        space.items_at_once, partners = 0, 0
        is_large = needed > self._roomy_bytes * self._threads
        if is_large and arrays and arrays[0].shape[:1] > (1,) and self._batch:
            batch = len(arrays[0])
            count, is_apart = slicing(batch, self._roomy_bytes / needed, self._threads)
            table[team.THREADS] = 1 if is_apart else self._threads
            needs = [self._measure(space, n) for n in (1, batch % count or 1, count)]
            if WRONG_SIZES in needs:
                table[team.THREADS] = self._threads
                self._measure(space, batch)
            else:
                space.items_at_once, needed = count, max(needs)
                partners = self._threads - table[team.THREADS]
        table[team.WEIGHTS], table[team.TICKS] = self._weights.ctypes.data, 0
        space.partners = space.partners[:partners]
        space.partners += [_Workspace(code.slots) for _ in range(partners - len(space.partners))]
        for each in (*space.partners, space):
            ctypes.memmove(each.table, table, ctypes.sizeof(table))
            each.reserve(needed)
        space.is_shared = table[team.THREADS] > 1 and table[team.WORK] > team.WORTH_WAKING
        space.shapes = [array.shape for array in arrays]

    def _measure(self, space: _Workspace, batch: int | None = None) -> int:
        """Prepares the table, perhaps for another batch size, and gives the arena's bytes."""
        if batch:
            space.table[team.HEADER_SLOTS] = batch  # which is the first open dim
        self._prepare(space.address)
        return int(space.table[team.ARENA_BYTES])

    @cached_property
    def _batch(self) -> str | None:
        return batch_of(self._code.program)

    def profile(self, inputs: Mapping[str, Any], runs: int) -> list[tuple[Step, float]]:
        """Each kernel, and the nanoseconds that it takes in its fastest run."""
        found = []
        for _ in range(runs + 1):
            ticks, start = np.zeros(len(self._code.kernels) + 1, np.int64), perf_counter_ns()
            self(inputs, ticks)
            found.append(ticks[1:] * ((perf_counter_ns() - start) / (ticks[1:].sum() or 1)))
        return list(zip(self._code.kernels, np.min(found, 0).tolist(), strict=True))
