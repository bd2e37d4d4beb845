"""What programs may rely on, one line each in samples/surface.txt.

A released line never changes or goes. To list what was added: `python -m tests.test_surface`.
"""

import inspect
from contextlib import chdir, redirect_stdout
from io import StringIO
from json import loads
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tensorplan
from tensorplan.api.rules import Operation, Tensor
from tensorplan.cli.main import _parser, main
from tensorplan.cost.catalog import BUILT_IN
from tensorplan.formats.onnx.sample import sample_model
from tensorplan.placement.catalog import delegate_names
from tensorplan.rewrite.rules import RULES
from tests.generation.decoders import decoder

SURFACE = Path(__file__).with_name("samples") / "surface.txt"
MADE_BY_USERS = ("Device", "TensorType")
INTERNAL = ("self", "calibration")
UNDOCUMENTED = {
    "tensorplan.Engine": (
        *("extra", "fast_precisions", "float_step", "is_installed", "profile", "refusals"),
        *("hands_over", "require", "rewrites", "version"),
    ),
    "tensorplan.EngineConfig": ("reference_kernels", "take", "takes_turns"),
    "tensorplan.Verdict": ("skipped",),
}
KEYED_BY_NAME = (
    "dims",
    "figures",
    "matrix_gigaops",
    "op_types",
    "ops",
    "outputs",
    "requests[]",
    "rules",
    "precisions",
    "layers",
    "shapes[]",
    "symbols",
    "tensors",
)
DOCUMENTS = {
    "shapes": "shapes m.onnx",
    "analyze": "analyze m.onnx --dim batch=1 --measure",
    "sweep": "analyze m.onnx --largest batch --max-memory 1GB",
    "optimize": "optimize m.onnx -o small.onnx --dim batch=1",
    "rules": "optimize --list-rules",
    "diff": "diff m.onnx small.onnx",
    "extract": "extract m.onnx --to pooled -o part.onnx",
    "partition": "partition m.onnx --delegate nnapi --host raspberry-pi-5 --dim batch=1 -o plan",
    "run": "run plan --check",
    "compare": "compare m.onnx small.onnx --dim batch=1",
    "compile": "compile m.onnx --dim batch=1 -o object",
    "tune": "tune m.onnx --dim batch=1 --backend onnxruntime --seconds 0.01 -o fast",
    "quantize": "quantize m.onnx --for bfloat16 --inputs samples.npz -o half.onnx",
    "memory": "memory m.onnx --dim batch=1",
    "llm": "llm decoder --prompt 8 --generate 4 --measure",
    "devices": "devices",
    "delegates": "delegates",
}


def parameters(name, function):
    for place, given in enumerate(inspect.signature(function).parameters.values()):
        by = "keyword" if given.kind is given.KEYWORD_ONLY else place
        default = "..." if callable(given.default) else repr(given.default)
        optional = "" if given.default is given.empty else f"={default}"
        if given.name not in INTERNAL:
            yield f"{name}({by}: {given.name}{optional})"


def python():
    for package in (tensorplan, tensorplan.kernels, tensorplan.pipeline):
        for short in package.__all__:
            name, item = f"{package.__name__}.{short}", getattr(package, short)
            yield name
            if not inspect.isclass(item) or short in MADE_BY_USERS:
                yield from parameters(name, item)
            for base in getattr(item, "__mro__", ()):
                if base.__module__.startswith("tensorplan") and base is not tensorplan.Model:
                    yield from members(name, base)
    yield from members("a rule's node", Operation)
    yield from members("a rule's tensor", Tensor)


def members(name, owner):
    for key in {*vars(owner), *inspect.get_annotations(owner)}:
        if key[0] != "_" and key not in (*INTERNAL, *UNDOCUMENTED.get(name, ())):
            yield f"{name}.{key}"
            if inspect.isfunction(method := getattr(owner, key, None)):
                yield from parameters(f"{name}.{key}", method)


def flags():
    (commands,) = _parser()._subparsers._group_actions
    for command, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.metavar]:
                yield f"$ {command} {flag}"


def fields(path, item):
    yield path
    if isinstance(item, list):
        yield from (field for inner in item for field in fields(f"{path}[]", inner))
    elif isinstance(item, dict):
        is_keyed = path.rpartition(".")[2] in KEYED_BY_NAME
        for key, inner in item.items():
            yield from fields(f"{path}.{'*' if is_keyed else key}", inner)


def documents():
    with TemporaryDirectory() as folder, chdir(folder):
        tensorplan.save(sample_model(), "m.onnx")
        np.savez("samples.npz", image=np.random.default_rng(0).random((16, 3, 224, 224), "float32"))
        Path("decoder").mkdir()
        decoder(Path("decoder"), "genai")
        for name, command in DOCUMENTS.items():
            with redirect_stdout(StringIO()) as out:
                assert main([*command.split(), "--json"]) == 0
            yield from fields(f"json {name}", loads(out.getvalue()))


def names():
    yield from (f"device {path.stem}" for path in BUILT_IN.glob("*.toml"))
    yield from (f"delegate {name}" for name in delegate_names())
    yield from (f"rule {rule.name}" for rule in RULES)


def surface():
    return {*python(), *flags(), *documents(), *names()}


def test_the_surface_is_what_was_promised():
    promised, found = set(SURFACE.read_text().splitlines()), surface()
    assert sorted(promised - found) == [], "programs rely on these"
    assert sorted(found - promised) == [], "keep these private, or promise them"


if __name__ == "__main__":
    SURFACE.write_text("\n".join(sorted({*SURFACE.read_text().splitlines(), *surface()})) + "\n")
