"""Dims from text: the names and formulas that exporters store, such as `seq*batch`."""

import ast
import keyword
import operator
import unicodedata
from collections.abc import Callable, Iterable
from itertools import count

from tensorplan.ir.dims.compare import maximum, minimum
from tensorplan.ir.dims.expr import UNKNOWN, Dim, floordiv, memoized, mod, symbol, symbols

_MAX_STORED_CHARS = 200
_OPERATORS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: floordiv,
    ast.Mod: mod,
}
_FUNCTIONS: dict[str, Callable[..., Dim]] = {"min": minimum, "max": maximum}


def identifier(text: str) -> str:
    """The nearest name to `text` that can stand in a Python expression."""
    normal = unicodedata.normalize("NFKC", text)
    words = "".join(c if f"_{c}".isidentifier() else " " for c in normal).split()
    name = "_".join(words) or "dim"
    if not name.isidentifier():
        name = f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in _FUNCTIONS else name


@memoized
def parse(text: str) -> Dim:
    """A stored dim. Text that is no formula is one symbol. Nothing is ever evaluated as code."""
    text = text.strip()
    if text in ("", "?", "None", "*"):
        return UNKNOWN
    try:
        if len(text) <= _MAX_STORED_CHARS and not set(text) & set("\\'\"#"):
            dim = _formula(ast.parse(text, mode="eval").body)
            return UNKNOWN if isinstance(dim, int) and dim < 0 else dim
    except (SyntaxError, ValueError):
        pass
    return symbol(identifier(text))


def parse_formula(text: str) -> Dim | None:
    """A formula that a user typed, or None if it is none. Here `a-b` is a difference."""
    spaced = text.replace("-", " - ").strip()
    dim = parse(spaced)
    is_one_name = dim == symbol(identifier(spaced)) and not spaced.replace(".", "_").isidentifier()
    return None if dim is UNKNOWN or is_one_name else dim


def _formula(tree: ast.expr) -> Dim:
    match tree:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.Name(id=name):
            return symbol(identifier(name))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_formula(operand)
        case ast.BinOp(left=ast.Name() as base, op=ast.Pow(), right=ast.Constant(value=int(power))):
            raised: Dim = _formula(base) ** power
            return raised
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            # "batch-size" is a name, not a difference.
            if not (isinstance(op, ast.Sub) and _hyphenated(left, right)):
                return _OPERATORS[type(op)](_formula(left), _formula(right))
        case ast.Call(func=ast.Name(id=name), args=[_, *_] as args) if name.lower() in _FUNCTIONS:
            return _FUNCTIONS[name.lower()](*map(_formula, args))
        case ast.Call(func=ast.Name(id="floor"), args=[ast.BinOp(op=ast.Div()) as ratio]):
            return floordiv(_formula(ratio.left), _formula(ratio.right))
    raise ValueError("not a formula")


def _hyphenated(left: ast.expr, right: ast.expr) -> bool:
    are_words = isinstance(left, ast.Name) and isinstance(right, ast.Name)
    return are_words and left.end_col_offset == right.col_offset - 1


class DimNames:
    """The dims that one file's names stand for. Two names never stand for one symbol."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        """`names` that are valid as they are keep their spelling, wherever they come."""
        self._dims: dict[str, Dim] = {}
        self._names: dict[Dim, str] = {}
        for name in sorted(names, key=lambda name: identifier(name) != name):
            self.dim(name)

    def dim(self, name: str) -> Dim:
        if name not in self._dims:
            dim = parse(name)
            if isinstance(dim, int):  # runtimes take "128" as a name, and any size for it
                dim = symbol(identifier(name))
            if symbols(dim) == {str(dim)}:
                stem, suffixes = str(dim), count(2)
                while dim in self._names:
                    dim = symbol(f"{stem}_{next(suffixes)}")
            self._dims[name] = dim
            self._names.setdefault(dim, name)
        return self._dims[name]

    def name(self, dim: Dim) -> str:
        """How the file spells a dim."""
        return self._names.get(dim, str(dim))

    def respelt(self) -> dict[str, str]:
        """The symbol of each name whose nearest identifier belongs to another name."""
        plain = ((name, str(dim)) for name, dim in self._dims.items() if str(dim).isidentifier())
        return {name: own for name, own in plain if own != identifier(name)}
