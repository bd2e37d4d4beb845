import numpy as np
import pytest
import tensorflow as tf

import tensorplan
from tensorplan.formats.tensorflow import from_text
from tensorplan.pipeline import run
from tests.pipeline.tf_data import (
    Dataset,
    assert_same,
    dataset_of,
    graph_def_of,
    model_of,
    plain,
    random_pipeline,
)

NUMA = "ExperimentalNumaMapAndBatchDataset"
DOUBLED = [[0, 2, 4], [6, 8, 10], [12, 14, 16], [18]]


def constant(name, dtype, field, value):
    return f"""node {{ name: "{name}" op: "Const"
        attr {{ key: "dtype" value {{ type: {dtype} }} }}
        attr {{ key: "value" value {{ tensor {{ dtype: {dtype} {field}: {value} }} }} }} }}"""


def reference(op="MapAndBatchDatasetV2", more="", types=""):
    """TensorFlow's own test of this rewrite, with its polymorphic XTimesTwo."""
    numbers = {"start": 0, "stop": 10, "step": 1, "size": 3, "calls": 5}
    return from_text(f"""
    {"".join(constant(name, "DT_INT64", "int64_val", x) for name, x in numbers.items())}
    {constant("drop", "DT_BOOL", "bool_val", "false")}
    node {{ name: "range" op: "RangeDataset" input: ["start", "stop", "step"] {types} }}
    node {{ name: "map_and_batch" op: "{op}" input: ["range", "size", "calls", "drop"]
        attr {{ key: "f" value {{ func {{ name: "XTimesTwo" }} }} }} }}
    {more}
    library {{ function {{
        signature {{ name: "XTimesTwo" attr {{ name: "T" type: "type" }}
            input_arg {{ name: "x" type_attr: "T" }} output_arg {{ name: "y" type_attr: "T" }} }}
        {constant("two", "DT_INT64", "int64_val", 2).replace("node", "node_def")}
        node_def {{ name: "scale" op: "Cast" input: "two:output:0"
            attr {{ key: "SrcT" value {{ type: DT_INT64 }} }}
            attr {{ key: "DstT" value {{ placeholder: "T" }} }} }}
        node_def {{ name: "y" op: "Mul" input: ["x", "scale:y:0"]
            attr {{ key: "T" value {{ placeholder: "T" }} }} }}
        ret {{ key: "y" value: "y:z:0" }} }} }}""")


def nodes_of(model):
    return {node.name: node for node in graph_def_of(model).node}


def stages_of(model):
    return [node.op for node in graph_def_of(model).node if "Dataset" in node.op]


@pytest.mark.parametrize(
    "op", ["MapAndBatchDatasetV2", "MapAndBatchDataset", "ExperimentalMapAndBatchDataset"]
)
def test_the_numa_rewrite_replaces_the_node_and_keeps_its_inputs_and_attributes(op):
    result = tensorplan.optimize(reference(op), add=["numa-map-and-batch"])
    old, nodes = nodes_of(reference(op))["map_and_batch"], nodes_of(result.model)
    assert "map_and_batch" not in nodes
    assert stages_of(result.model) == ["RangeDataset", NUMA]
    (new,) = (node for node in nodes.values() if node.op == NUMA)
    assert (new.input, dict(new.attr)) == (old.input, dict(old.attr))
    assert [batch.tolist() for batch in run(result.model)] == DOUBLED
    assert result.to_dict()["verification"]["backend"] == "native"
    assert result.is_verified


def test_the_numa_rewrite_redirects_consumers_and_takes_a_free_name():
    cache = f"""{constant("map_and_batch_numa", "DT_STRING", "string_val", '""')}
    node {{ name: "cache" op: "CacheDataset" input: ["map_and_batch", "map_and_batch_numa"] }}"""
    model = tensorplan.optimize(reference(more=cache), only=["numa-map-and-batch"]).model
    nodes = nodes_of(model)
    new = nodes[nodes["cache"].input[0]]
    assert (new.op, new.input[0], nodes["map_and_batch_numa"].op) == (NUMA, "range", "Const")
    assert [batch.tolist() for batch in run(model)] == DOUBLED


def test_a_written_numa_graph_is_read_and_left_alone(tmp_path):
    dataset = Dataset.range(10).map(plain(lambda x: x * 2)).batch(3)
    tensorplan.optimize(model_of(dataset), add=["numa-map-and-batch"]).save(tmp_path / "numa.pb")
    again = tensorplan.optimize(tmp_path / "numa.pb")
    assert (again.steps, stages_of(again.model)) == ([], ["RangeDataset", NUMA])
    assert_same(run(again.model), dataset)


def test_by_default_the_retired_op_becomes_one_that_tensorflow_runs():
    types = """attr { key: "output_types" value { list { type: DT_INT64 } } }
        attr { key: "output_shapes" value { list { shape {} } } }"""
    model = tensorplan.optimize(reference(types=types)).model
    assert stages_of(model) == ["RangeDataset", "MapAndBatchDataset"]
    found = tensorplan.run(model, backend="tensorflow")["component_0"]
    assert [batch.tolist() for batch in found] == DOUBLED


def optimized(dataset, **options):
    """The stages after the source, once TensorFlow has run them to the same elements."""
    model = tensorplan.optimize(model_of(dataset), verify=False, **options).model
    assert_same(dataset_of(model, dataset.element_spec), dataset)
    return stages_of(model)[1:]


@pytest.mark.parametrize("seed", range(100, 140))
def test_random_pipelines_give_the_same_elements_in_tensorflow(seed):
    stages = optimized(random_pipeline(np.random.default_rng(seed)))
    kinds = " ".join(op.removeprefix("Parallel").partition("Dataset")[0] for op in stages)
    assert "Map Map " not in f"{kinds} "
    assert "Map Batch" not in kinds


def numbers():
    return Dataset.from_tensor_slices((np.arange(7), np.arange(7) * 0.5))


def test_stages_that_do_nothing_go():
    dataset = numbers().take(-1).skip(0).repeat(1).prefetch(0).filter(plain(lambda x, y: True))
    assert optimized(dataset.map(plain(lambda x, y: (x, y)), 2)) == []


@pytest.mark.parametrize(
    "stage",
    [
        lambda d: d.take(0),
        lambda d: d.skip(-1),
        lambda d: d.prefetch(-1),
        lambda d: d.filter(plain(lambda x, y: False)),
        lambda d: d.map(plain(lambda x, y: (y, x))),
        lambda d: d.map(plain(lambda x, y: x)),
        lambda d: d.map(plain(lambda x, y: (tf.debugging.assert_non_negative(x), (x, y))[1])),
    ],
)
def test_stages_that_do_something_stay(stage):
    assert len(optimized(stage(numbers()))) == 1


def test_maps_are_fused_with_what_they_capture():
    scale, offset = tf.constant([1.0, 2.0], tf.float64), tf.constant(3, tf.int64)
    dataset = numbers().map(plain(lambda x, y: (y * scale, x, x)))
    dataset = dataset.map(plain(lambda y, x, z: (x + offset, z, y, 1)))
    assert optimized(dataset) == ["MapDataset"]
    dataset = dataset.map(plain(lambda *parts: (parts[1], parts[1], parts[0] * offset)), 2)
    assert optimized(dataset) == ["ParallelMapDatasetV2"]
    assert optimized(dataset.batch(2, drop_remainder=True)) == ["MapAndBatchDataset"]


def test_functions_that_call_others_are_fused():
    square = tf.function(lambda x: x * x, autograph=False)
    branch = plain(lambda x: tf.cond(x > 4, lambda: square(x), lambda: -x))
    assert optimized(Dataset.range(6).map(branch).map(branch)) == ["MapDataset"]


def test_a_map_that_two_stages_read_is_not_fused():
    """TensorFlow writes a copy for each reader, so the graph is edited to share one."""
    shared = Dataset.range(6).map(plain(lambda x: x + 1))
    graph = graph_def_of(model_of(Dataset.zip(shared, shared.batch(2))))
    by_op = {node.op: node for node in graph.node}
    by_op["ZipDataset"].input[0] = by_op["BatchDatasetV2"].input[0]
    result = tensorplan.optimize(from_text(str(graph)))
    assert stages_of(result.model)[1:] == ["MapDataset", "BatchDatasetV2", "ZipDataset"]
    assert (result.is_verified, result.to_dict()["verification"]["backend"]) == (True, "tensorflow")


def test_random_maps_are_not_fused():
    noisy = plain(lambda x: x + tf.random.uniform([], 0, 1000, tf.int64))
    result = tensorplan.optimize(model_of(Dataset.range(6).map(noisy).map(noisy).batch(2)))
    assert stages_of(result.model)[1:] == ["MapDataset", "MapDataset", "BatchDatasetV2"]
    assert result.is_verified


def test_a_synchronous_map_gets_no_threads():
    dataset = Dataset.range(6).map(plain(lambda x: x + 1), synchronous=True)
    assert optimized(dataset.map(plain(lambda x: x * 2)).batch(2))[0] == "MapDataset"


def test_the_check_catches_a_rule_that_changes_the_elements():
    @tensorplan.rule("SkipDataset")
    def never_skip(node):
        return node.inputs[0]

    with pytest.raises(tensorplan.TensorplanError, match="never-skip"):
        tensorplan.optimize(model_of(Dataset.range(9).repeat().skip(1)), add=[never_skip])


def test_the_check_touches_no_files(tmp_path):
    records = tf.data.TFRecordDataset(str(tmp_path / "missing.tfrecord"))
    for dataset in (records, Dataset.range(3).cache(str(tmp_path / "cache"))):
        result = tensorplan.optimize(model_of(dataset.skip(0)))
        assert "outside the graph" in result.to_dict()["verification"]["reason"]
    assert list(tmp_path.iterdir()) == []
