"""Files that TensorFlow writes, and what it really does when it runs them."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

import tensorplan
from tensorplan.cost.instances import instances_of
from tensorplan.inference import Pins, infer
from tensorplan.ir import Expr
from tensorplan.ir.dims import substitute

v1 = tf.compat.v1
# A run renames what it inlines.
_CALLERS = re.compile(
    r"\b(Stateful)?PartitionedCall(_\d+)?/|\b(body|cond|then|else|branch\d+)/_\d+/"
)
_EVERY_NODE = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)


def graph_def(path, build):
    """Writes the graph that `build` makes, with loops and branches as TensorFlow 1 wires them."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            build()
    finally:
        v1.enable_control_flow_v2()
    as_text = path.suffix == ".pbtxt"
    tf.io.write_graph(graph, str(path.parent), path.name, as_text)
    return path


def saved_model(path, function, *state, **specs):
    """`specs` are the inputs' shapes, or their TensorSpecs."""
    module = tf.Module()
    module.state = list(state)
    inputs = [
        tf.TensorSpec(*((s.shape, s.dtype) if isinstance(s, tf.TensorSpec) else (s,)), name=name)
        for name, s in specs.items()
    ]
    tf.saved_model.save(module, str(path), tf.function(function, input_signature=inputs))
    return path


def feeds_for(path, size=2, signature=None):
    """Seeded inputs, with `size` for each open dim."""
    random, feeds = np.random.default_rng(0), {}
    for value in tensorplan.load(path, signature=signature).graph.inputs:
        shape = [dim if isinstance(dim, int) else size for dim in value.declared.shape]
        dtype = value.declared.dtype
        drawn = random.normal(size=shape) if dtype.is_float else random.integers(2, size=shape)
        feeds[value.name] = np.asarray(drawn).astype(dtype.numpy)
    return feeds


class Run(NamedTuple):
    outputs: dict
    tensors: dict  # the types that each output of each node had, by node and position
    runs: Counter  # by node


def run(path, feeds, signature="serving_default", fetches=None):
    """Runs a file as it is written. Nodes in functions go by their callers' names and their own."""
    config = v1.ConfigProto()
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.optimizers.append("function")  # which only inlines
    config.graph_options.rewrite_options.min_graph_nodes = -1
    with v1.Session(graph=tf.Graph(), config=config) as session:
        if path.is_dir():
            ends = v1.saved_model.load(session, ["serve"], str(path)).signature_def[signature]
            feeds = {ends.inputs[name].name: array for name, array in feeds.items()}
            fetches = {name: info.name for name, info in ends.outputs.items()}
        else:
            tf.import_graph_def(parsed(path), name="")
            names = fetches or [value.name for value in tensorplan.load(path).graph.outputs]
            feeds = {_tensor(name): array for name, array in feeds.items()}
            fetches = {name: _tensor(name) for name in names}
        outputs = session.run(fetches, feeds, _EVERY_NODE, trace := v1.RunMetadata())
    tensors, runs = defaultdict(set), Counter()
    for step in (step for device in trace.step_stats.dev_stats for step in device.node_stats):
        name = _CALLERS.sub("", step.node_name)
        runs[name] += bool(step.output)
        for output in step.output:
            described = output.tensor_description
            shape = tuple(dim.size for dim in described.shape.dim)
            tensors[name, output.slot].add((tf.as_dtype(described.dtype).base_dtype.name, shape))
    return Run(outputs, tensors, runs)


def _tensor(name):
    return name if ":" in name else f"{name}:0"


def parsed(path):
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), v1.GraphDef())
    return v1.GraphDef.FromString(path.read_bytes())


class Comparison(NamedTuple):
    exact: int
    open: list  # tensors with a dim that only a run can tell
    wrong: dict


def compare(path, feeds=None, *, pinned=True):
    """Every tensor of every function, with stored shapes ignored, beside those of a real run.

    Unless they are `pinned`, the inputs keep their open dims, and the formulas are compared.
    """
    feeds = feeds or feeds_for(path)
    real, model = run(path, feeds), tensorplan.load(path)
    shapes = {name: np.shape(array) for name, array in feeds.items()}
    found = infer(model, Pins(shapes if pinned else {}, ignore_stored_shapes=True))
    sizes = {
        str(dim): size
        for value in model.graph.inputs
        for dim, size in zip(found.root.facts[value].shape, shapes[value.name], strict=True)
        if isinstance(dim, Expr)
    }
    exact, undecided, wrong = 0, [], {}
    rows = instances_of(found)
    repeats = Counter(_CALLERS.sub("", instance.name) for instance in rows)
    for instance in rows:
        if instance.is_assumed and instance.frame.caller:
            continue  # the side that ran may be the other, whose nodes have the same names
        if repeats[name := _CALLERS.sub("", instance.name)] > 1 or instance.node.bodies:
            continue
        runs = substitute(instance.runs, sizes)
        is_layer = instance.counts.macs != 0 and not (
            instance.is_assumed or _is_compiled(instance.frame)
        )
        if is_layer and isinstance(runs, int) and runs != real.runs[name]:
            wrong[instance.name] = f"{runs} runs, not {real.runs[name]}"
        for position, fact in enumerate(instance.outputs):
            fact = fact.map_dims(lambda dim: substitute(dim, sizes))
            for dtype, shape in real.tensors.get((name, position), ()):
                if dtype in ("variant", "resource"):
                    continue
                if not _fits(fact, dtype, shape):
                    wrong[instance.name, position] = f"{fact}, not {dtype}{list(shape)}"
                elif fact.is_static:
                    exact += 1
                else:
                    undecided.append(f"{instance.name}:{position}")
    return Comparison(exact, sorted(set(undecided)), wrong)


def _is_compiled(frame):
    """XLA runs a function as one kernel, and a trace shows nothing of its nodes."""
    marks = frame.caller and frame.caller.node.source.attr
    return bool(marks) and ("_XlaMustCompile" in marks and marks["_XlaMustCompile"].b)


def _fits(fact, dtype, shape):
    if fact.dtype.value not in (
        {"string": "object"}.get(dtype, dtype.removeprefix("q")),
        "unknown",
    ):
        return False
    pairs = zip(fact.shape or (), shape, strict=False)
    is_same = all(dim == size for dim, size in pairs if isinstance(dim, int))
    return is_same and fact.rank in (None, len(shape))


def check_shapes(path, feeds=None, *, pinned=True):
    comparison = compare(path, feeds, pinned=pinned)
    assert (comparison.wrong, comparison.open) == ({}, [])
    assert comparison.exact > 0
    return comparison.exact


def check_same(original, other, feeds=None, signature="serving_default", tolerance=0):
    feeds = feeds or feeds_for(original, signature=signature if original.is_dir() else None)
    expected = run(original, feeds, signature).outputs
    found = run(other, feeds, signature, list(expected)).outputs
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        if tolerance:
            np.testing.assert_allclose(found[name], array, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(found[name], array, strict=True)
