"""Fits the built-in GPU profiles: python -m scripts.fit_gpus FOLDER

FOLDER has NeuSight's measurements (github.com/sitar-lab/NeuSight, commit 6945927d, MIT) as
kernels.csv, whose columns docs/latency.md gives, and devices.csv, with each GPU's nominal figures.
"""

import csv
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar

from tensorplan.calibration.gpus import features_for, fitted_gpu
from tensorplan.calibration.tables import Entry, read_table
from tensorplan.cost.catalog import BUILT_IN, find_device, write_profile
from tensorplan.cost.device import TF32, Device, matrix_peak
from tensorplan.cost.latency.calibration import Runtime
from tensorplan.ir import Array

GPUS = {
    "h100": "NVIDIA H100 80GB HBM3",
    "a100": "NVIDIA A100-PCIE-40GB",
    "l4": "NVIDIA L4",
    "t4": "Tesla T4",
    "v100": "Tesla V100-PCIE-32GB",
    "p100": "Tesla P100-PCIE-16GB",
    "p4": "Tesla P4",
}
# From NVIDIA's datasheets, for the GPUs that have no profile of their own.
MEMORY_GB = {"v100": 34.0, "p100": 17.0, "p4": 8}
CAPABILITIES = {"v100": 7.0, "p100": 6.0, "p4": 6.1}  # too old for vLLM
PEAKS = {"v100": {"float16": 112_000}}
CREDIT = "fitted to kernel timings by the authors of NeuSight (github.com/sitar-lab/NeuSight, MIT)"


class Measurements:
    def __init__(self, folder: Path) -> None:
        self.entries = read_table(folder / "kernels.csv")
        with (folder / "devices.csv").open(newline="") as file:
            self.nominal = {row["device"]: _nominal(row) for row in csv.DictReader(file)}

    def profile(self, hardware: str, own: list[Entry]) -> Device:
        """An op that `own` lacks is taken from the other GPUs."""
        ops, nominal = {entry.case.op for entry in own}, self.nominal[hardware]
        donors = [
            (self.nominal[g], entries) for g, entries in self.entries.items() if g != hardware
        ]
        lent = [entry for entry in borrowed(nominal, donors) if entry.case.op not in ops]
        device = fitted_gpu(nominal, own + lent, Runtime("eager PyTorch", "2.1", hardware))
        note = "; all but products are scaled from the other GPUs'" if lent else ""
        return replace(device, description=f"{hardware}, in eager PyTorch", source=CREDIT + note)


def borrowed(target: Device, donors: Sequence[tuple[Device, Sequence[Entry]]]) -> list[Entry]:
    """The donors' entries, as they should be on `target`.

    A kernel's time is taken to be in proportion to `flops / peak + traffic / bandwidth`. A product
    reads its operands again for each tile, so its traffic is its tensors' bytes and so many more
    for each flop: as many as make the donors agree best.
    """
    devices, entries = zip(*((d, entry) for d, own in donors for entry in own), strict=True)
    cases, times = [entry.case for entry in entries], np.array([entry.ns for entry in entries])
    counts = [features_for(case)[0].instances[0].counts for case in cases]
    flops, moved = np.array([(2 * count.macs, count.bytes) for count in counts], float).T
    numbers = {case: number for number, case in enumerate(dict.fromkeys(cases))}
    groups = np.array([numbers[case] for case in cases])

    def rates(devices: Iterable[Device]) -> Array:
        pairs = zip(devices, cases, strict=True)
        return np.array([(matrix_peak(d, case.dtype), d.gb_per_s) for d, case in pairs]).T

    def cost(rates: Array, bytes_a_flop: float) -> Array:
        costs: Array = flops / rates[0] + (moved + bytes_a_flop * flops) / rates[1]
        return costs

    def disagreement(bytes_a_flop: float) -> float:
        logs = np.log(times / cost(theirs, bytes_a_flop))
        return float(np.abs(logs - (np.bincount(groups, logs) / np.bincount(groups))[groups]).sum())

    theirs, ours = rates(devices), rates([target] * len(cases))
    best = minimize_scalar(disagreement, bounds=(0, 1), method="bounded").x
    return list(map(Entry, cases, times * cost(ours, best) / cost(theirs, best)))


def _nominal(row: dict[str, str]) -> Device:
    peak = int(row["fp32_gflops"])
    return Device(peak, int(row["gb_per_s"]), overlap=True, matrix_gigaops={"float32": peak})


def main(folder: Path) -> None:
    measurements = Measurements(folder)
    for name, hardware in GPUS.items():
        device = measurements.profile(hardware, measurements.entries[hardware])
        datasheet = BUILT_IN / f"{name}.toml"
        nominal = find_device(datasheet) if datasheet.exists() else None
        peaks = {**(nominal.matrix_gigaops if nominal else PEAKS.get(name, {}))}
        peaks |= device.matrix_gigaops
        peaks.pop(TF32, None)  # PyTorch leaves it off for matrix products
        memory = nominal.memory_gb if nominal else MEMORY_GB[name]
        device = replace(
            device,
            engine=nominal.engine if nominal else "llama.cpp",
            backend="cuda",
            compute_capability=nominal.compute_capability if nominal else CAPABILITIES[name],
        )
        path = BUILT_IN / f"{name}-eager.toml"
        write_profile(replace(device, name=path.stem, matrix_gigaops=peaks, memory_gb=memory), path)
        print(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
