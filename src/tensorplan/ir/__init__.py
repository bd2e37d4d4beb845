"""The representation that all formats share."""

from tensorplan.ir.clone import Cloner
from tensorplan.ir.data import ArrayData, Data, MissingDataError
from tensorplan.ir.dims import UNKNOWN, Dim, Expr
from tensorplan.ir.dtypes import DType
from tensorplan.ir.encoding import NativeOp, OpEncoder, Operand, Request
from tensorplan.ir.facts import (
    ABSENT,
    NOTHING_KNOWN,
    Array,
    Element,
    Fact,
    Facts,
    Ratio,
    Shape,
    axis_of,
)
from tensorplan.ir.graph import (
    Attribute,
    BodyRef,
    Graph,
    Node,
    ParameterRef,
    Quantization,
    Value,
)
from tensorplan.ir.intervals import Interval
from tensorplan.ir.model import Dialect, Model
from tensorplan.ir.op import (
    LEFT_OUT,
    NO_WORK,
    NOT_COUNTED,
    Arrays,
    Effect,
    Op,
    Wiring,
    Work,
    family,
)
from tensorplan.ir.order import needed_for, sort_nodes
from tensorplan.ir.verify import verify

__all__ = [
    "ABSENT",
    "LEFT_OUT",
    "NOTHING_KNOWN",
    "NOT_COUNTED",
    "NO_WORK",
    "UNKNOWN",
    "Array",
    "ArrayData",
    "Arrays",
    "Attribute",
    "BodyRef",
    "Cloner",
    "DType",
    "Data",
    "Dialect",
    "Dim",
    "Effect",
    "Element",
    "Expr",
    "Fact",
    "Facts",
    "Graph",
    "Interval",
    "MissingDataError",
    "Model",
    "NativeOp",
    "Node",
    "Op",
    "OpEncoder",
    "Operand",
    "ParameterRef",
    "Quantization",
    "Ratio",
    "Request",
    "Shape",
    "Value",
    "Wiring",
    "Work",
    "axis_of",
    "family",
    "needed_for",
    "sort_nodes",
    "verify",
]
