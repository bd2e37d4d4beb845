"""Instruction sets: their lanes, registers and dot products. Tile sizes follow from those."""

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import NamedTuple

import llvmlite.binding as llvm

from tensorplan.codegen.values import F32, I32, Val, mangled, type_of
from tensorplan.errors import no_such
from tensorplan.ir import DType

_TILE_ROWS = (12, 8, 6, 4, 3, 2)
_SLOWNESS = {4: 1.0, 3: 1.0, 2: 1.04, 1: 1.2}  # by a tile's vectors: fewer need more loads
_MOST_PANEL_BYTES = 200 << 10  # more would crowd the rows out of the second-level cache


class Dot(NamedTuple):
    """An instruction that adds, to each 32-bit lane, the products of that lane's elements."""

    name: str
    left: DType
    right: DType
    sums: DType
    emit: Callable[[Val, Val, Val], Val]  # the sums, and both operands as int32
    spare: int = 0  # registers that it needs for itself

    @property
    def group(self) -> int:
        """The elements in a lane."""
        return 32 // self.left.bits


class Tile(NamedTuple):
    """The block of a product's result that is summed in registers."""

    dot: Dot
    lanes: int
    rows: int
    vectors: int

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors


def _fma(sums: Val, a: Val, b: Val) -> Val:
    return a.bits(F32).intrinsic("fmuladd", b.bits(F32), sums)


def _vnni(sums: Val, a: Val, b: Val) -> Val:
    return a.fn.call(f"llvm.x86.avx512.vpdpbusd.{32 * a.lanes}", [sums, a, b], I32, a.lanes)


def _pairs(name: str, sums: Val, a: Val, b: Val) -> Val:
    """On 16 bits, as x86's product of bytes saturates."""
    halves = [a.bits(DType.INT16), b.bits(DType.INT16)]
    return sums + a.fn.call(f"llvm.x86.{name}", halves, I32, a.lanes)


def _bfloat16(sums: Val, a: Val, b: Val) -> Val:
    fn, name, halves = a.fn, "@llvm.x86.avx512bf16.dpbf16ps.512", "<32 x bfloat>"
    result = type_of(F32, a.lanes)
    x, y = (fn.emit(f"bitcast {operand} to {halves}", F32).text for operand in (a, b))
    fn.declare(f"{result} {name}({result}, {halves}, {halves})")
    return fn.emit(f"call {result} {name}({sums}, {halves} {x}, {halves} {y})", F32, a.lanes)


def _sdot(sums: Val, a: Val, b: Val) -> Val:
    name = f"llvm.aarch64.neon.sdot.{mangled(I32, 4)}.{mangled(DType.INT8, 16)}"
    return a.fn.call(name, [sums, a.bits(DType.INT8), b.bits(DType.INT8)], I32, a.lanes)


def _of_pairs(name: str) -> Dot:
    return Dot("int16", DType.INT16, DType.INT16, I32, partial(_pairs, name), spare=1)


FLOAT = Dot("float32", F32, F32, F32, _fma)
_VNNI = Dot("int8", DType.UINT8, DType.INT8, I32, _vnni)
_SDOT = Dot("int8", DType.INT8, DType.INT8, I32, _sdot)
_BFLOAT16 = Dot("bfloat16", DType.BFLOAT16, DType.BFLOAT16, F32, _bfloat16)


class Isa(NamedTuple):
    name: str
    arch: str
    needs: str  # the features, by LLVM's names
    lanes: int  # of 32 bits
    registers: int
    int8: Dot | None = None  # without these two, such products are computed in float32
    bfloat16: Dot | None = None

    def tile(self, dot: Dot, columns: int | None, steps: int = 0) -> Tile:
        """The fastest for a product with so many columns, and steps of `dot` for each."""

        def tile(vectors: int) -> Tile:
            room = (self.registers - vectors - 1 - dot.spare) // vectors
            return Tile(dot, self.lanes, next(n for n in _TILE_ROWS if n <= room), vectors)

        def time(tile: Tile) -> float:
            waste = -columns % tile.columns / columns if columns else 0
            crowding: float = max(4 * steps * tile.columns / _MOST_PANEL_BYTES, 1) ** 0.05
            return (1 + waste) * crowding * _SLOWNESS[tile.vectors]

        return min((tile(n) for n in _SLOWNESS if n <= self.registers // 8), key=time)


_AVX512 = "avx512f avx512bw avx512dq avx512vl"
_PAIRS_512, _PAIRS_256 = _of_pairs("avx512.pmaddw.d.512"), _of_pairs("avx2.pmadd.wd")
ISAS = {  # the best first, each with the processors that may be named; LLVM knows their features
    Isa("avx512-bf16", "x86_64", f"{_AVX512} avx512vnni avx512bf16", 16, 32, _VNNI, _BFLOAT16): (
        "znver4 znver5 cooperlake sapphirerapids emeraldrapids graniterapids"
    ),
    Isa("avx512-vnni", "x86_64", f"{_AVX512} avx512vnni", 16, 32, _VNNI): (
        "cascadelake icelake-client icelake-server tigerlake rocketlake"
    ),
    Isa("avx512", "x86_64", _AVX512, 16, 32, _PAIRS_512): "x86-64-v4 skylake-avx512",
    Isa("avx2-vnni", "x86_64", "avx2 fma avxvnni", 8, 16, _VNNI): (
        "alderlake raptorlake meteorlake arrowlake sierraforest"
    ),
    Isa("avx2", "x86_64", "avx2 fma", 8, 16, _PAIRS_256): (
        "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3"
    ),
    Isa("sse2", "x86_64", "", 4, 16, _of_pairs("sse2.pmadd.wd")): "x86-64 x86-64-v2",
    Isa("neon-dot", "aarch64", "dotprod", 4, 32, _SDOT): (
        "cortex-a55 cortex-a76 cortex-a78 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 "
        "apple-m1 apple-m2 apple-m3 apple-m4"
    ),
    Isa("neon", "aarch64", "", 4, 32): "cortex-a53 cortex-a57 cortex-a72 cortex-a73",
}
_PLAIN = Isa("plain", "", "", 4, 16)
_BY_CPU = {cpu: isa for isa, cpus in ISAS.items() for cpu in cpus.split()}


class Processor(NamedTuple):
    """What code is made for."""

    isa: Isa
    triple: str
    cpu: str
    features: str = ""  # beyond those of `cpu`


@cache
def processor(cpu: str | None = None) -> Processor:
    """This machine's, or a named one under this machine's operating system."""
    triple, system = llvm.get_process_triple(), llvm.get_process_triple().partition("-")[2]
    if cpu:
        if cpu not in _BY_CPU:
            raise no_such("processor", cpu, _BY_CPU)
        return Processor(_BY_CPU[cpu], f"{_BY_CPU[cpu].arch}-{system}", cpu)
    name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    if not features and name in _BY_CPU:  # on Apple's chips, LLVM tells only the name
        return processor(name)
    arch = triple.partition("-")[0].replace("arm64", "aarch64")
    present = {feature for feature, is_there in features.items() if is_there}
    return Processor(_best(arch, present), triple, name, features.flatten())


def stand_in_for(target: Processor) -> Processor:
    """This machine's processor, held to the target's instruction set if it has that."""
    here = processor()
    present = {feature[1:] for feature in here.features.split(",") if feature.startswith("+")}
    has_it = target.isa.arch == here.isa.arch and set(target.isa.needs.split()) <= present
    return here._replace(isa=target.isa) if has_it else here


def _best(arch: str, features: Collection[str]) -> Isa:
    fitting = (isa for isa in ISAS if isa.arch == arch and set(isa.needs.split()) <= {*features})
    return next(fitting, _PLAIN)
