"""The ops that a vendor's tool leaves on the CPU, alone and after `--rewrite-to-fit`.

Also how often each table agrees with its compiler on the nodes of these models.
"""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import tensorplan
from benchmarks.harness import print_table
from tests.corpus import offloading


def refused(plan) -> set[str]:
    return {node for fallback in plan.fallbacks if fallback.refused for node in fallback.nodes}


def row(delegate: str, path: Path, pins: dict, folder: Path) -> list:
    def planned(**options):
        return tensorplan.partition(path, delegate, strategy="all", **options, **pins)

    before, has_failed = offloading.left_by_vendor(delegate, path, pins, folder)
    fitted, asked = planned(rewrite_to_fit=True), planned()
    nodes = sum(len(piece.nodes) for piece in asked.pieces)
    agreed = 1 - len(refused(asked) ^ refused(planned(confirm=False))) / nodes
    pieces = sum(piece.delegated for piece in fitted.pieces)
    alone = f"{before} (it fails)" if has_failed else before
    return [nodes, alone, offloading.left_by_plan(fitted), pieces, f"{agreed:.1%}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", tensorplan.TensorplanWarning)
    with TemporaryDirectory() as scratch:
        rows = [
            [delegate, name, *row(delegate, path, pins, Path(scratch))]
            for delegate, models in offloading.MODELS.items()
            if offloading.is_installed(delegate)
            for name, (make, pins) in models.items()
            if (path := make()).exists()
        ]
    print_table(
        ["Delegate", "Model", "Nodes", "Tool alone", "After", "Pieces", "Table agrees"], rows
    )
