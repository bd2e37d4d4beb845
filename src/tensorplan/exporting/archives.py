"""A `.pt2` file as a program, without `torch.export.load`.

That function unpickles, evaluates the text of formulas, and turns names into Python source. So
weights are read as raw bytes, and PyTorch sees the graph only once each string is known to
be a plain name, a formula or an op.
"""

import ast
import re
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.utils import _pytree as pytree

from tensorplan.engines.pytorch import as_tensor, is_allowed
from tensorplan.errors import ModelError
from tensorplan.exporting.cache import MODEL_FILE
from tensorplan.exporting.programs import export_program
from tensorplan.formats.pytorch.weights import read_program_file

_NAME = re.compile(r"[\w.]*", re.ASCII)
_FUNCTIONS = re.compile(
    "Symbol|Integer|Float|Rational|Add|Mul|Pow|Max|Min|(Python)?Mod|(Floor|Ceil|Clean)Div|And|Or|Not"
    "|(Floor|Ceil|Trunc|Round)ToInt|ToFloat|(Int|Float)TrueDiv|PowByNatural|Equality|Unequality"
    "|(Strict)?(Less|Greater)Than|true|false"
)
_SYNTAX = (ast.Expression, ast.Call, ast.keyword, ast.Load, ast.UnaryOp, ast.USub)
_EMPTIED: dict[str, Any] = {
    "metadata": {},
    "guards_code": [],
    "torch_version": "",
    "module_call_graph": [],
    "treespec_namedtuple_fields": {},
}


def export_archive(source: tuple[Path, str | None], folder: Path) -> None:
    export_program(_read(*source), folder / MODEL_FILE)


def _read(path: Path, signature: str | None) -> Any:
    document, arrays = read_program_file(path, signature)
    program = _vetted(document)
    _call_flatly(module := program["graph_module"])
    state, constants = {}, {}
    for spec in module["signature"]["input_specs"]:
        ((kind, fields),) = spec.items()
        if (name := fields.get(f"{kind}_name")) in arrays:
            tensor = as_tensor(arrays[name].copy())
            if kind == "parameter":
                state[name] = torch.nn.Parameter(tensor, requires_grad=False)
            elif fields.get("persistent"):
                state[name] = tensor
            else:
                constants[name] = tensor
    typed = serialize._dict_to_dataclass(schema.ExportedProgram, program)
    return serialize.ExportedProgramDeserializer().deserialize(typed, state, constants)


def _vetted(item: Any, key: str = "") -> Any:
    if isinstance(item, dict):
        return {
            _vetted(k): _EMPTIED[k] if k in _EMPTIED else _vetted(x, k) for k, x in item.items()
        }
    if isinstance(item, list):
        return [_vetted(each, key) for each in item]
    if not isinstance(item, str) or key in ("as_string", "as_strings"):
        return item
    if key in ("target", "as_operator"):
        if not (_NAME.fullmatch(item) and is_allowed(item)):
            raise ModelError(f"the op {item!r:.80} is not among PyTorch's own")
    elif key in ("as_float", "as_floats") and item == "-Infinity":
        return item
    elif not (_is_formula(item) if key == "expr_str" else _NAME.fullmatch(item)):
        raise ModelError(f"it holds {item!r:.80}, which is neither a name nor a formula")
    return item


def _is_formula(text: str) -> bool:
    def is_plain(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return bool(_FUNCTIONS.fullmatch(node.id))
        if isinstance(node, ast.Constant):  # SymPy evaluates strings too
            return bool(re.fullmatch(r"[a-z]{1,2}\d+|[-+.\de]+|True|False", str(node.value)))
        return isinstance(node, _SYNTAX)

    return all(map(is_plain, ast.walk(ast.parse(text, mode="eval"))))


def _call_flatly(module: dict[str, Any]) -> None:
    """The stored nesting of inputs and outputs may name modules to import, and ONNX has none."""
    signature = module["signature"]
    given = [
        spec for spec in signature["input_specs"] if spec.keys() & {"user_input", "constant_input"}
    ]
    names = [_name_in(spec) for spec in given]
    outputs = sum("user_output" in spec for spec in signature["output_specs"])
    trees: dict[str, object] = {"in_spec": ((0,) * len(names), {}), "out_spec": (0,) * outputs}
    specs = {key: pytree.treespec_dumps(pytree.tree_structure(tree)) for key, tree in trees.items()}
    call = {"inputs": [], "outputs": [], "forward_arg_names": names, **specs}
    module["module_call_graph"] = [{"fqn": "", "signature": call}]


def _name_in(spec: dict[str, Any]) -> str:
    return str(spec["name"]) if "name" in spec else _name_in(next(iter(spec.values())))
