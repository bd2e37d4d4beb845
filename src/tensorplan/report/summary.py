"""A model's totals as JSON, as a row of cells, and against a budget."""

from collections.abc import Iterator

from rich.text import Text

from tensorplan.cost.budget import Budget
from tensorplan.cost.costs import CostTotals
from tensorplan.cost.device import Device
from tensorplan.cost.summary import Summary
from tensorplan.ir import UNKNOWN
from tensorplan.report import text
from tensorplan.report.documents import Json, amount, milliseconds
from tensorplan.report.terminal import line

_MAX_FLAGS_SHOWN = 12
_KERNELS_SHOWN = 3
_LEAST_SHARE_SHOWN = 0.01


def summary_fields(summary: Summary) -> Json:
    device, totals = summary.device, summary.totals
    low, high = summary.range_ns or (None, None)
    return {
        "device": device_fields(device),
        "totals": sum_fields(totals)
        | {
            "latency_low_ms": milliseconds(low),
            "latency_high_ms": milliseconds(high),
            "parameters": summary.parameters.elements,
            "parameter_bytes": summary.parameters.bytes,
            "peak_activation_bytes": amount(summary.peak_activation_bytes),
            "memory_bytes": amount(summary.memory_bytes),
            "inaccurate": summary.first_blocked is not None,
        },
        "coverage": {
            "nodes": totals.nodes,
            "unknown_shapes": totals.unknown_shapes,
            "without_cost_rule": totals.without_cost_rule,
            "open_branches": summary.open_branches,
            "first_blocked": summary.first_blocked,
            "uncalibrated_kernels": list(summary.uncalibrated_ns),
        },
    }


def device_fields(device: Device) -> Json:
    method = "calibrated" if device.calibration else "roofline"
    return {"name": device.name, "method": method, "source": device.source}


def sum_fields(summed: CostTotals) -> Json:
    return {
        "macs": amount(summed.macs),
        "ops": amount(summed.ops),
        "bytes": amount(summed.bytes),
        "latency_ms": milliseconds(summed.latency_ns),
        "bound": summed.bound,
    }


def breaches_text(summary: Summary, budget: Budget, subject: str) -> list[str]:
    def sentence(resource: str, used: float, allowed: float) -> str:
        if resource == "latency":
            use = f"takes {text.duration(used)} on {summary.device.name}"
            return f"{subject} {use}, over the budget of {text.duration(allowed)}"
        use = f"needs {text.size(round(used))} for weights and activations"
        return f"{subject} {use}, over the budget of {text.size(round(allowed))}"

    return [sentence(*breach) for breach in budget.breaches(summary)]


def open_dims_advice(summary: Summary) -> Iterator[Text]:
    if flags := [f"--dim {symbol.name}=N" for symbol in summary.symbols]:
        shown = text.first_few(flags, _MAX_FLAGS_SHOWN, " ")
        yield line(f"For numbers and a time, add {shown}", "yellow")
    for symbol in summary.symbols[:_MAX_FLAGS_SHOWN]:
        if symbol.node:
            limit = "" if symbol.at_most is UNKNOWN else f", at most {symbol.at_most}"
            yield line(f"  {symbol.name} is {symbol.meaning}{text.shortened(limit, 60)}", "dim")


def calibration_advice(summary: Summary) -> Iterator[Text]:
    spent, whole = summary.uncalibrated_ns, summary.totals.latency_ns
    if whole and (share := sum(spent.values()) / whole) >= _LEAST_SHARE_SHOWN:
        kernels = ", ".join(list(spent)[:_KERNELS_SHOWN])
        yield line(
            f"{share:.0%} of the time on {summary.device.name} is in kernels outside what was "
            f"calibrated, such as {kernels}.",
            "yellow",
        )


def time_range(summary: Summary) -> str:
    return " to ".join(map(text.duration, summary.range_ns or ()))


def caveats(*summaries: Summary) -> list[Text]:
    """What a table of these totals must say beneath it."""
    notes = list(open_dims_advice(max(summaries, key=lambda summary: len(summary.symbols))))
    if blocked := next((s.first_blocked for s in summaries if s.first_blocked), None):
        notes.append(line(f"Totals are lower bounds: '{blocked}' is not counted whole.", "yellow"))
    notes += list(calibration_advice(max(summaries, key=lambda s: len(s.uncalibrated_ns))))
    nominal = {s.device.name: None for s in summaries if s.totals.latency_ns and not s.range_ns}
    if nominal:
        names = ", ".join(nominal)
        notes.append(
            line(f"Times on {names} are rooflines from peak rates, not predictions.", "dim")
        )
    return notes
