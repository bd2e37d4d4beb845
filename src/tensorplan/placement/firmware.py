"""The one file that runs on an Ethos-U and its host, compiled to keep a limit on RAM."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorplan import formats
from tensorplan.arena.footprint import Footprint
from tensorplan.engines.compilers import CompilerEstimate, vela
from tensorplan.errors import holding_warnings
from tensorplan.ir import Model
from tensorplan.scratch import scratch_folder

FIRMWARE_FILE = "piece-all-vela.tflite"
_HOST_LIBRARIES = ("cmsis-nn", "cmsis-nn-helium")  # besides the reference kernels
_POINTER_BITS = 32
_TARGETED_TRIES = 2


class Firmware(NamedTuple):
    contents: bytes
    flags: Sequence[str]  # all that Vela was given
    memory_flags: Sequence[str]  # those of them that trade time for RAM
    estimate: CompilerEstimate
    arena_bytes: int  # TFLite Micro's, with the NPU's scratch and the host's largest kernels
    uncounted: Sequence[str]  # ops whose own memory is unknown, which makes that a lower bound
    max_ram: float | None
    host_ops: Sequence[str] = ()  # the op of each node that is left on the CPU

    @property
    def is_too_large(self) -> bool:
        return self.max_ram is not None and self.arena_bytes > self.max_ram


def firmware_of(
    model: Model, chip: str | None, host_ops: Sequence[str], max_ram: float | None
) -> Firmware:
    """The fastest build that keeps the limit, or else the smallest. `host_ops` stay off the NPU.

    Vela takes a size of arena as a target, and knows nothing of the interpreter's own bytes. So
    each build is measured, and the next target is lowered by what was over.
    """
    fixed = [*vela.chip_flags(chip), *(["--ignore-ops", ",".join(host_ops)] if host_ops else [])]

    def built(*memory_flags: str) -> Firmware:
        contents, estimate = vela.build(model, flags := [*fixed, *memory_flags])
        arena = _largest_arena(contents)
        left = [node.op for node in arena.steps if node.op != vela.ON_NPU]
        memory = arena.arena_bytes, arena.uncounted, max_ram
        return Firmware(contents, flags, memory_flags, estimate, *memory, left)

    fastest = built()
    if max_ram is None or not fastest.is_too_large:
        return fastest
    smallest = min(fastest, built("--optimise", "Size"), key=lambda build: build.arena_bytes)
    last = fastest
    for _ in range(0 if smallest.is_too_large else _TARGETED_TRIES):
        target = last.estimate.sram_bytes - (last.arena_bytes - int(max_ram))
        if target <= smallest.estimate.sram_bytes:
            break
        if not (last := built("--arena-cache-size", str(target))).is_too_large:
            return min(last, smallest, key=lambda build: build.estimate.cycles)
    return smallest


def _largest_arena(contents: bytes) -> Footprint:
    from tensorplan.arena.micro.sizer import MicroSizer

    with scratch_folder() as folder, holding_warnings():  # of Vela's scratch, which has no elements
        (path := folder / FIRMWARE_FILE).write_bytes(contents)
        sizer = MicroSizer.of(formats.load(str(path)), _POINTER_BITS)
        others = sizer.with_other_kernels(sizer.model)
        arenas = [sizer.footprint, *(others[name] for name in _HOST_LIBRARIES)]
    return max(arenas, key=lambda arena: (arena.arena_bytes, len(arena.uncounted)))
