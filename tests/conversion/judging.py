"""A converted model in LiteRT, against the original in ONNX Runtime.

For a long run, give a first seed and a count: `python -m tests.conversion.judging 0 2000`.
"""

import sys
from collections import Counter

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensorplan.conversion import to_tflite
from tensorplan.conversion.builder import narrowed
from tensorplan.errors import UsageError
from tensorplan.formats.onnx import from_proto
from tensorplan.formats.tflite.writer import encoded_file
from tensorplan.inference import Pins
from tensorplan.ir import verify
from tests import oracle, random_graphs
from tests.codegen.networks import Network

KERNELS = (OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, OpResolverType.AUTO)


def to_converted(port, array):
    narrow = narrowed(np.asarray(array, port.dtype.numpy))
    return np.asarray(narrow.transpose(port.permutation), order="C")


def to_original(port, array):
    return np.asarray(np.transpose(array, port.inverse), port.dtype.numpy, order="C")


def run(model, feeds, kernels=KERNELS[0]):
    interpreter = Interpreter(
        model_content=b"".join(map(bytes, encoded_file(model))),
        experimental_op_resolver_type=kernels,
        num_threads=1,
    )
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        assert -1 not in port["shape_signature"]
        interpreter.set_tensor(port["index"], feeds[port["name"]])
    interpreter.invoke()
    return {y["name"]: interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()}


def ops(converted):
    return [node.op for node in converted.model.graph.nodes]


def assert_close(found, expected, tolerance=1e-4):
    assert list(found) == list(expected)
    for name, array in expected.items():
        largest = np.abs(array[np.isfinite(array)].astype(float)).max(initial=1e-3)
        share = max(tolerance, 4 * np.finfo(array.dtype).eps) if array.dtype.kind == "f" else 0
        atol = share * largest
        np.testing.assert_allclose(found[name], array, 0, atol, err_msg=name, strict=True)


def results_of(source, feeds):
    session = oracle.session(source)
    return dict(zip((y.name for y in session.get_outputs()), session.run(None, feeds), strict=True))


def check(model, feeds, expected, kernels=KERNELS, tolerance=1e-4):
    converted = to_tflite(model, Pins({name: array.shape for name, array in feeds.items()}))
    verify(converted.model)
    given = {name: to_converted(port, feeds[name]) for name, port in converted.inputs.items()}
    for resolver in kernels:
        results = run(converted.model, given, resolver)
        found = {name: to_original(converted.outputs[name], y) for name, y in results.items()}
        assert_close(found, expected, tolerance)
    return converted


def network(seed):
    built = Network(seed)
    return built.model(), built.feeds()


def cluttered(seed):
    source = random_graphs.random_graph(seed)
    return source, oracle.feeds(source, random_graphs.input_shapes(random_graphs.SIZES[0]))


GENERATORS = {"network": network, "cluttered": cluttered}


def judge(source, feeds):
    """Says what became of a graph. One that is converted and disagrees is an AssertionError."""
    try:
        expected = results_of(source, feeds)
    except Exception:
        return "does not run"
    try:
        check(from_proto(source), feeds, expected)
    except UsageError as error:
        return f"refused{str(error).splitlines()[:2][-1].rpartition('(')[2].replace(')', '')}"
    return "agrees"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for name, generator in GENERATORS.items():
        outcomes = Counter()
        for seed in range(first, first + count):
            try:
                outcomes[judge(*generator(seed))] += 1
            except Exception as error:
                print(name, seed, repr(error)[:300])
        print(name, dict(outcomes))
