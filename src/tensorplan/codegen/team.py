"""Sharing a kernel's items among threads, with atomic instructions alone.

A team is a block of zeroed memory that lasts for one run. The caller posts each kernel there, with
a part for each thread. All take their own part first, and then any that is left, so the caller
never waits for a helper that has not started.
"""

from functools import cache

from tensorplan.codegen.emitter import Function, Routine
from tensorplan.codegen.isa import Isa
from tensorplan.codegen.values import BOOL, I64, POINTER, Val
from tensorplan.ir import DType

STATUS, THREADS, TEAM, TICKS, ARENA, WEIGHTS, ARENA_BYTES, WORK, HEADER_SLOTS = range(9)
"""The first slots of a run's table. `TICKS`, if it is set, gets the time after each kernel."""

SHARED_WORK = 60_000  # below this, passing data between cores takes longer than it saves
WORTH_WAKING = 4 * SHARED_WORK  # a model whose kernels are all smaller runs on one thread
_SPACING = 128  # bytes between what different threads write
_ROUND, _JOB, _DONE, _CLAIMS = 0, 8, _SPACING, 2 * _SPACING
ENDED = -1
"""The caller writes this into a team's first int64 when the run is over."""


def team_bytes(threads: int) -> int:
    return _CLAIMS + threads * _SPACING


def _watched(address: Val) -> Val:
    return address.fn.emit(f"load atomic i64, {address} acquire, align 8", I64)


def _publish(address: Val, value: Val) -> None:
    address.fn.line(f"store atomic {value}, {address} release, align 8")


def _pause(fn: Function, isa: Isa) -> None:
    if isa.arch == "x86_64":
        fn.call("llvm.x86.sse2.pause", [], DType.ABSENT)


@cache
def _take_parts() -> Routine:
    fn = Function("take_parts", [POINTER, I64, I64, I64])
    team, round_, thread, threads = fn.parameters
    with fn.loop(thread, thread + threads) as turn:
        part = fn.lift(turn).binary("urem", threads)
        claim = team + _CLAIMS + part * _SPACING
        swap = fn.emit(f"cmpxchg {claim}, {round_ - 1}, {round_} acquire monotonic", I64)
        with fn.when(fn.emit(f"extractvalue {{i64, i1}} {swap.text}, 1", BOOL)):
            table, kernel, slots = ((team + _JOB + 8 * n).load(POINTER) for n in range(3))
            items = (team + _JOB + 24).load(I64)
            begin, end = items * part // threads, items * (part + 1) // threads
            with fn.when(begin < end):
                fn.invoke(kernel, table, slots, begin, end, thread)
            fn.emit(f"atomicrmw add {team + _DONE}, i64 1 release", I64)
    return fn.finish()


@cache
def helper(isa: Isa) -> Routine:
    """Takes a team, this thread's number and the number of threads. It ends with the run."""
    fn = Function("help", [POINTER, I64, I64])
    team, thread, threads = fn.parameters
    seen = fn.variable(fn.lift(0))
    with fn.repeat() as goes_on:
        round_ = _watched(team + _ROUND)
        with fn.when(round_ > seen.get()):
            fn.invoke(_take_parts(), team, round_, thread, threads)
            seen.set(round_)
        _pause(fn, isa)
        goes_on.set(round_.compare("ne", ENDED))
    return fn.finish()


def start_clock(table: Val) -> None:
    ticks = (table + 8 * TICKS).load(POINTER)
    with table.fn.when(ticks.convert("ptrtoint", I64) > 0):
        ticks.store(table.fn.call("llvm.readcyclecounter", [], I64))


@cache
def dispatcher(isa: Isa) -> Routine:
    """Takes the table, a kernel, and int32: the call's number, and the slots of its count of
    items, of its work and of its arguments."""
    fn = Function("dispatch", [POINTER, POINTER, POINTER])
    table, kernel, counts = fn.parameters
    call, *places = ((counts + 4 * n).load(DType.INT32).convert("sext", I64) for n in range(3))
    items, work = ((table + place * 8).load(I64) for place in places)
    team, slots = (table + 8 * TEAM).load(POINTER), counts + 12
    is_shared = (team.convert("ptrtoint", I64) > 0) & (work > SHARED_WORK) & (items > 1)
    with fn.when(~is_shared & (items > 0) & (work > 0)):
        fn.invoke(kernel, table, slots, 0, items, 0)
    with fn.when(is_shared):
        for number, part in enumerate([table, kernel, slots, items]):
            (team + _JOB + 8 * number).store(part)
        threads = (table + 8 * THREADS).load(I64)
        _publish(team + _ROUND, round_ := (team + _ROUND).load(I64) + 1)
        fn.invoke(_take_parts(), team, round_, 0, threads)
        with fn.repeat() as goes_on:
            _pause(fn, isa)
            goes_on.set(_watched(team + _DONE) < round_ * threads)
    ticks = (table + 8 * TICKS).load(POINTER)
    with fn.when(ticks.convert("ptrtoint", I64) > 0):
        # The first slot holds the time at the last kernel's end, and each kernel has one more.
        now, own = fn.call("llvm.readcyclecounter", [], I64), ticks + call * 8
        own.store(own.load(I64) + now - ticks.load(I64))
        ticks.store(now)
    return fn.finish()
