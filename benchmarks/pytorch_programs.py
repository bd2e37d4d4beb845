"""The corpus's models as `.pt2` files: shapes against PyTorch's, and MACs against ONNX's."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import corpus
import tensorplan
from benchmarks.harness import print_table
from corpus.export import MODELS, FirstOutput
from tests.pytorch_oracle import assert_types_match


def compared(name: str, folder: Path) -> tuple:
    (load, repo), entry, path = MODELS[name], corpus.MODELS[name], folder / "model.pt2"
    model, input_name, example, dims = load(repo)
    shapes = (dict.fromkeys(dims, torch.export.Dim.DYNAMIC),)
    module = FirstOutput(model, input_name).eval()
    program = torch.export.export(module, (example,), dynamic_shapes=shapes)
    torch.export.save(program, path)
    x = example.new_ones(entry.inputs[input_name])
    macs = [tensorplan.analyze(path, shapes={"x": x.shape}).totals.macs]
    macs.append(tensorplan.analyze(entry.path, **entry.pins).totals.macs)
    return name, assert_types_match(program, path, [x]), *(f"{count:,}" for count in macs)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        names = [name for name in MODELS if corpus.MODELS[name].path.exists()]
        rows = [compared(name, Path(scratch)) for name in names]
    print_table(("Model", "Nodes, all with PyTorch's type", "MACs as .pt2", "MACs as ONNX"), rows)
