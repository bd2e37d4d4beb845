"""Models from short text, and what ONNX Runtime really makes of them."""

import numpy as np
import onnx
import onnxruntime

import tensorplan
from tensorplan.formats.onnx import from_proto

HEADER = '<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>\n'


def proto(text, opset=18):
    return onnx.parser.parse_model(
        text if "ir_version" in text else HEADER.format(opset=opset) + text
    )


def model(text, opset=18):
    return from_proto(proto(text, opset))


def session(source):
    """A session without optimizations, from a proto or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_mem_reuse = False
    options.log_severity_level = 4
    is_proto = isinstance(source, onnx.ModelProto)
    return onnxruntime.InferenceSession(source.SerializeToString() if is_proto else source, options)


def feeds(source, shapes=None, values=None, seed=0):
    """Seeded inputs. Integers are 0 or 1, which any table or mask takes."""
    random, shapes, values, result = np.random.default_rng(seed), shapes or {}, values or {}, {}
    defaults = {tensor.name for tensor in source.graph.initializer} - {*shapes, *values}
    for info in source.graph.input:
        if info.name not in defaults:
            tensor = info.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            shape = shapes.get(info.name, [dim.dim_value for dim in tensor.shape.dim])
            drawn = (
                random.normal(size=shape) if dtype.kind == "f" else random.integers(2, size=shape)
            )
            result[info.name] = np.broadcast_to(values.get(info.name, drawn), shape).astype(dtype)
    return result


def all_tensors(source, inputs):
    """Every tensor that a node of the main graph gives, in one real run."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(source)
    names = [name for node in source.graph.node for name in node.output if name]
    del exposed.graph.output[:], exposed.graph.value_info[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, session(exposed).run(names, inputs), strict=True))


def described(result):
    """A real result in the form of `shapes --json`."""
    if isinstance(result, list):
        return {"dtype": "sequence", "shape": [len(result)]}
    return {"dtype": result.dtype.name, "shape": list(result.shape)}


def evaluated(dim, sizes):
    """A dim from a JSON document, read as the Python expression that it promises to be."""
    return (
        eval(dim, {"__builtins__": {"min": min, "max": max}}, sizes)
        if isinstance(dim, str)
        else dim
    )


def disagreements(tensors, real, sizes=None):
    """Where inferred tensors differ from a run. Symbols not in `sizes` take their size from it."""
    sizes, found = dict(sizes or {}), {}
    for name, result in real.items():
        expected, inferred = described(result), tensors[name]
        for dim, size in zip(inferred["shape"] or (), expected["shape"], strict=False):
            if isinstance(dim, str) and dim.isidentifier():
                sizes.setdefault(dim, size)
    for name, result in real.items():
        expected, inferred = described(result), tensors[name]
        shape = inferred["shape"] and [evaluated(dim, sizes) for dim in inferred["shape"]]
        if {"dtype": inferred["dtype"], "shape": shape} != expected:
            found[name] = inferred, expected
    return found


def check_shapes(source, sizes=None, values=None, *, pinned=False):
    """Infers with dims open, or `pinned` to `sizes`, and compares every tensor with a real run."""
    source, sizes = proto(source) if isinstance(source, str) else source, sizes or {}
    dims = {info.name: info.type.tensor_type.shape.dim for info in source.graph.input}
    shapes = {k: [sizes.get(d.dim_param, d.dim_value) for d in shape] for k, shape in dims.items()}
    pins = {"dims": sizes, "values": values} if pinned else {}
    found = tensorplan.infer(from_proto(source), ignore_stored_shapes=True, **pins).to_dict()
    real = all_tensors(source, feeds(source, shapes, values))
    assert disagreements(found["tensors"], real, sizes) == {}
    return found
