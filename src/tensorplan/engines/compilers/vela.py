"""Vela, Arm's compiler for Ethos-U. It also estimates cycles, SRAM and flash."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorplan import formats
from tensorplan.engines.compilers import CompileError, CompilerEstimate, CompilerReport
from tensorplan.engines.compilers.calling import logged_call
from tensorplan.errors import holding_warnings
from tensorplan.formats.scratch import written
from tensorplan.ir import Model, Node

TITLE, PACKAGE, EXTRA, FORMAT = "Vela", "ethos-u-vela", "ethos-u", "tflite"

ON_NPU = "ethos-u"  # the custom op that holds what was compiled
_REFUSAL = re.compile(r"operator: \w+, ofm: '(t\d+)'\nReason: (.*)\n(.*)")
_TENSOR = re.compile(r" ?[('](t\d+)[)']")
_TABLE = re.compile(r'<table name="(\w+)">\n<!\[CDATA\[\n(.*?)\]\]>', re.DOTALL)
_WEIGHTS_IN = ("dram", "on_chip_flash", "off_chip_flash")
_SYSTEMS_WITH_DRAM = {"ethos-u65": "Ethos_U65_Client_Server", "ethos-u85": "Ethos_U85_SYS_DRAM_Mid"}


def compile(model: Model, chip: str | None, *flags: str) -> CompilerReport:
    """The ops that are left in Vela's output are those that it refused. Its log says why."""
    nodes = model.graph.nodes
    for index, value in enumerate(model.graph.values()):
        value.name = f"t{index}"
    producers = {value.name: node for node in nodes for value in node.outputs if value}
    with written(model) as path:
        output, log = _compiled(path, [*chip_flags(chip), *flags])
        reasons = dict(_reasons(log))
        refused, untraced = dict[Node, str](), ""
        for op, names in _left_on_cpu(output):
            if node := next(filter(None, map(producers.get, names)), None):
                why = reasons.get(names[0], "")
                refused[node] = f"Vela refuses this {node.op}{why and f': {why}'}"
            else:
                untraced = f"Vela leaves a {op} on the CPU"
        estimate = _estimate(path.parent)
        cycles = _cycles(path.with_name(f"{path.stem}_debug.xml"), nodes)
    cycle_ns = estimate.time_ns / (estimate.cycles or 1)
    taken = [node for node in nodes if node not in refused and node.outputs]
    node_ns = {node: cycles[node] * cycle_ns for node in taken}
    return CompilerReport(set(taken), refused, untraced, node_ns, estimate)


def build(model: Model, flags: Sequence[str]) -> tuple[bytes, CompilerEstimate]:
    """The file that a firmware embeds."""
    with written(model) as path:
        return _compiled(path, flags)[0].read_bytes(), _estimate(path.parent)


def chip_flags(chip: str | None) -> list[str]:
    """The arena is put in SRAM. By default the larger chips have it in DRAM, behind a cache."""
    flags = ["--accelerator-config", chip] if chip else []
    if system := _SYSTEMS_WITH_DRAM.get((chip or "").rpartition("-")[0]):
        flags += ["--config", "Arm/vela.ini", "--system-config", system]
        flags += ["--memory-mode", "Shared_Sram"]
    return flags


def _compiled(path: Path, flags: Sequence[str]) -> tuple[Path, str]:
    """The output, and the log."""
    outcome = logged_call(TITLE, _run_vela, path, flags)
    output = path.with_name(f"{path.stem}_vela.tflite")
    if outcome.error or not output.exists():
        cause = outcome.error or " ".join(outcome.log.splitlines()[-2:])
        raise CompileError(f"Vela fails: {_TENSOR.sub('', cause):.300}")
    return output, outcome.log


def _run_vela(path: Path, flags: Sequence[str]) -> None:
    from ethosu.vela.vela import main

    main([str(path), "--output-dir", str(path.parent), "--enable-debug-db", *flags])


def _left_on_cpu(output: Path) -> list[tuple[str, list[str]]]:
    """Each op, with its outputs' names."""
    with holding_warnings():  # of Vela's scratch tensors, which hold no elements
        nodes = formats.load(str(output)).graph.nodes
    return [(n.op, [v.name for v in n.outputs if v]) for n in nodes if n.op != ON_NPU]


def _reasons(log: str) -> Iterator[tuple[str, str]]:
    """The constraint that an op breaks names no tensor, so ops with one cause are grouped."""
    for name, finding, constraint in _REFUSAL.findall(log):
        is_whole = constraint and not constraint.endswith(":") and "(supported" not in constraint
        yield name, (constraint if is_whole else _TENSOR.sub("", finding)).rstrip(". ")


def _estimate(folder: Path) -> CompilerEstimate:
    (summary,) = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines())

    def used_bytes(memory: str) -> int:
        return round(float(summary[f"{memory}_memory_used"]) * 1024)

    cycles = int(float(summary["cycles_total"]))
    return CompilerEstimate(
        cycles,
        time_ns=cycles / float(summary["core_clock"]) * 1e9,
        sram_bytes=used_bytes("sram"),
        flash_bytes=sum(map(used_bytes, _WEIGHTS_IN)),
        system=f"{summary['system_config']}, {summary['memory_mode']}",
    )


def _cycles(database: Path, nodes: Sequence[Node]) -> defaultdict[Node, int]:
    """The debug database leads from each of the NPU's operations to an operator of the file."""
    found = _TABLE.findall(database.read_text("utf-8")) if database.exists() else []
    tables = {name: list(csv.DictReader(rows.splitlines())) for name, rows in found}
    positions = {row["id"]: int(row["ext_key"]) for row in tables.get("source", ())}
    cycles: defaultdict[Node, int] = defaultdict(int)
    for row in tables.get("perf", ()):
        if 0 <= (position := positions.get(row["source_id"], -1)) < len(nodes):
            cycles[nodes[position]] += int(row["op_cycles"])
    return cycles
