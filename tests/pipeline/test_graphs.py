import gc
import subprocess
import sys
import tracemalloc
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf

import tensorplan
from tensorplan import TensorplanError
from tensorplan.pipeline import functions, run, streams, topology
from tests.pipeline.tf_data import Dataset, assert_same, model_of, plain, random_pipeline, save

GENERATOR = np.random.default_rng(0)
ROWS = GENERATOR.normal(size=(11, 4, 3)).astype(np.float32)
LABELS = GENERATOR.integers(4, size=11)
IMAGES = GENERATOR.integers(256, size=(7, 224, 224, 3), dtype=np.uint8)
TABLE = tf.constant(GENERATOR.normal(size=(4, 5, 2)), tf.float32)


def normalized(image):
    return (tf.cast(image, tf.float32) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def images():
    return Dataset.from_tensor_slices(IMAGES)


def with_options(dataset):
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


@pytest.mark.parametrize("seed", range(60))
def test_random_pipelines_give_what_tf_data_gives(seed):
    dataset = random_pipeline(np.random.default_rng(seed))
    model = model_of(dataset)
    assert_same(run(model), dataset)

    last, elements = tensorplan.analyze(model).to_dict()["stages"][-1], list(run(model))
    assert isinstance(last["elements"], str) or last["elements"] in (None, len(elements))
    for element in elements:
        pairs = zip(last["element"][0]["shape"], np.shape(element), strict=True)
        assert all(dim == size for dim, size in pairs if isinstance(dim, int))


PIPELINES = {
    "a range that spans blocks": lambda: Dataset.range(40_000).batch(999).skip(3),
    "a range backwards": lambda: Dataset.range(9, -9, -4, output_type=tf.int32),
    "a range of huge numbers": lambda: Dataset.range(2**62 + 1, 2**62 + 9, 3),
    "an empty range": lambda: Dataset.range(5, 0).map(plain(lambda x: x + 1)).batch(2).repeat(),
    "skipping all": lambda: Dataset.range(5).skip(-1),
    "one element": lambda: Dataset.from_tensors((ROWS, 3)).repeat(3).batch(2),
    "a dict": lambda: Dataset.from_tensor_slices({"x": ROWS, "y": LABELS}).batch(4),
    "strings": lambda: Dataset.from_tensor_slices([b"a", b"", b"c\0"]).filter(
        plain(lambda s: s != b"")
    ),
    "batches of strings": lambda: Dataset.from_tensor_slices(["a", "bc", "é"]).repeat(2).batch(4),
    "a parallel batch": lambda: Dataset.range(9).batch(2, True, num_parallel_calls=2),
    "options": lambda: with_options(Dataset.range(4)).batch(3),
    "an endless one": lambda: Dataset.range(7).cache().repeat().batch(3).prefetch(-1),
    "a cache that is left unfinished": lambda: Dataset.range(30_000).cache().take(3).repeat(2),
    "map-and-batch": lambda: Dataset.range(10).apply(
        tf.data.experimental.map_and_batch(plain(lambda x: x * 2), 3, num_parallel_calls=5)
    ),
    "large elements": lambda: images().map(normalized, 3),
    "large elements in batches": lambda: images().map(normalized).batch(3).prefetch(1),
    "large elements in full batches": lambda: images().repeat(2).map(normalized).batch(4, True),
    "large batches": lambda: images().batch(3).map(normalized, -1),
    "large elements on one thread": lambda: images().map(normalized, synchronous=True).batch(2),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_stages_give_what_tf_data_gives(name):
    dataset = PIPELINES[name]()
    assert_same(run(model_of(dataset)), dataset)


FUNCTIONS = {
    "broadcasting": lambda x, y: x * tf.cast(y, tf.float32) + [1.0, 2.0, 3.0],
    "a constant of higher rank": lambda x, y: tf.cast(y, tf.float32) * TABLE,
    "activations": lambda x, y: tf.tanh(x) + tf.nn.relu(x) * tf.sigmoid(x) - tf.exp(-tf.abs(x)),
    "a result that is read twice": lambda x, y: ((z := x * 2) + 1, tf.reshape(z, [-1]) - 1, z / 3),
    "integer division": lambda x, y: ((y - 2) // 3, (y - 2) % 3, tf.truncatediv(y - 2, 2), y / 2),
    "clipping and choosing": lambda x, y: tf.where(x > 0, tf.clip_by_value(x, 0, 1), -x),
    "choosing rows": lambda x, y: tf.compat.v1.where(x[:, 0] > 0, x, -x),
    "constant results": lambda x, y: (7, TABLE, tf.zeros_like(x), tf.shape(x), y),
    "reductions": lambda x, y: (tf.reduce_mean(x), tf.reduce_max(x, -1, True), tf.reduce_sum(y)),
    "standardizing": lambda x, y: tf.image.per_image_standardization(x[None]),
    "views": lambda x, y: tf.squeeze(tf.reshape(x, [-1, 1, tf.shape(x)[0]])),
    "moving": lambda x, y: tf.concat([tf.transpose(x)[::-1], tf.pad(x[1:], [[0, 0], [1, 0]])], 0),
    "an index that varies": lambda x, y: (x[y], tf.gather(x, y), tf.gather(TABLE, y, axis=1)),
    "lookups": lambda x, y: (tf.gather(TABLE, y), tf.gather_nd(TABLE, [[y, 1], [0, y]])),
    "lookups in the element": lambda x, y: tf.gather_nd(x, [[y, 2]]),
    "one-hot": lambda x, y: (tf.one_hot(y, 3), tf.one_hot([y, y - 1], 4, 5, -1, axis=0)),
    "a product": lambda x, y: x @ tf.transpose(x),
    "several results": lambda x, y: (*tf.unstack(x, axis=1), *tf.split(x, 2)),
    "a call": lambda x, y: tf.function(lambda z: z * z, autograph=False)(x) + 1,
    "a branch": lambda x, y: tf.cond(y > 1, lambda: x + 1, lambda: x * 2),
    "shapes that data decides": lambda x, y: (tf.range(y), x[:y], tf.boolean_mask(x, x > 0)),
    "an assertion that holds": lambda x, y: tf.debugging.assert_less(y, np.int64(9)) and x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_give_what_tf_data_gives(name, monkeypatch):
    dataset = Dataset.from_tensor_slices((ROWS, LABELS)).map(plain(FUNCTIONS[name]))
    assert_same(run(model := model_of(dataset)), dataset)
    monkeypatch.setattr(streams, "_pays_for_threads", lambda *_: True)
    assert_same(run(model, threads=2), dataset)


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_runs_of_large_elements_fill_batches_across_blocks(drop_remainder):
    def both(image):
        return (tf.cast(image[1:, ::-1], tf.float32) / 255 - 0.5) * 2, tf.minimum(image + 9, 200)

    pixels = np.random.default_rng(0).integers(256, size=(5, 200, 200, 3), dtype=np.uint8)
    dataset = Dataset.from_tensor_slices(pixels).repeat(3).map(plain(both)).batch(4, drop_remainder)
    assert_same(run(model_of(dataset), threads=2), dataset)


def test_an_elementwise_function_is_called_on_whole_batches(monkeypatch):
    sizes, call = [], functions.Function.__call__
    monkeypatch.setattr(
        functions.Function,
        "__call__",
        lambda *given: sizes.append(given[1][0].size) or call(*given),
    )
    monkeypatch.setattr(np, "stack", None)  # which joins results that were made row by row
    model = model_of(Dataset.range(1000).map(plain(lambda x: x * 3 + 1)).batch(256))
    assert np.concatenate(list(run(model))).tolist() == list(range(1, 3000, 3))
    assert sizes == [1000]


def test_large_batches_are_made_by_each_numa_node_in_turn(monkeypatch, threads):
    if not hasattr(topology.os, "sched_getaffinity"):
        pytest.skip("only Linux pins threads")
    if len(cpus := sorted(topology.os.sched_getaffinity(0))[:2]) < 2:
        pytest.skip("needs two CPUs")
    seen, call = {}, functions.Function.write

    def noting(self, block, destinations):
        seen.update(dict.fromkeys(block[0].tolist(), topology.os.sched_getaffinity(0)))
        call(self, block, destinations)

    monkeypatch.setattr(topology, "numa_nodes", lambda: [{cpu} for cpu in cpus])
    monkeypatch.setattr(functions.Function, "write", noting)
    dataset = Dataset.range(8).map(plain(lambda x: tf.fill([100_000], x)), 2).batch(2)
    assert_same(run(model_of(dataset)), dataset)
    assert [seen[x] for x in range(8)] == [{cpus[x // 2 % 2]} for x in range(8)]


def large(x):
    return tf.fill([100_000], x)


FAILING = {
    "division by zero": lambda x: 60 // (x - 5),
    "out of range": lambda x: tf.gather_nd(tf.range(5), [x]),
    "negative": lambda x: tf.gather(tf.range(5), 4 - x),
    "out of bounds": lambda x: tf.gather(tf.range(5), x),
    "assertion failed": lambda x: tf.debugging.assert_less(x, np.int64(5)) and x,
}


@pytest.mark.parametrize("widen", [tf.identity, large])
@pytest.mark.parametrize("cause", FAILING)
def test_an_error_comes_after_the_batches_before_it(cause, widen):
    function = plain(lambda x: widen(FAILING[cause](x)))
    dataset = Dataset.range(9).prefetch(1).map(function).batch(2).prefetch(2)
    elements = run(model_of(dataset))
    assert_same(elements, dataset, most=2)
    with pytest.raises(TensorplanError, match=f"MapDataset.*{cause}"):
        next(elements)
    with pytest.raises(tf.errors.InvalidArgumentError):
        list(dataset.take(3))


def test_an_error_past_what_is_taken_is_not_raised():
    dataset = Dataset.range(9).map(plain(FAILING["division by zero"])).prefetch(3).take(5)
    assert_same(run(model_of(dataset)), dataset)


@pytest.mark.parametrize("width", [1, 100_000])
def test_elements_of_different_shapes_cannot_be_batched(width):
    dataset = Dataset.range(1, 4).map(plain(lambda x: tf.zeros([x * width], tf.int64)))
    dataset = dataset.prefetch(1).map(plain(lambda x: x + 1)).batch(3)
    with pytest.raises(TensorplanError, match=r"BatchDatasetV2.*different shapes"):
        list(run(model_of(dataset)))


UNSUPPORTED = {
    "ShuffleDatasetV3": lambda d: d.shuffle(3),
    "ZipDataset": lambda d: Dataset.zip(d, d),
    "RandomUniform": lambda d: d.map(plain(lambda x: tf.random.uniform([]))),
    "AsString": lambda d: d.filter(plain(lambda x: tf.as_string(x) == "1")),
    "MirrorPad": lambda d: d.batch(4).map(plain(lambda x: tf.pad(x, [[1, 1]], "REFLECT"))),
    "Cumsum": lambda d: d.batch(4).map(
        plain(lambda x: tf.cond(x[0] > 3, lambda: tf.cumsum(x, reverse=True), lambda: x))
    ),
}


@pytest.mark.parametrize("op", UNSUPPORTED)
def test_an_unsupported_op_is_named_before_anything_runs(op):
    with pytest.raises(TensorplanError, match=rf"only TensorFlow can run .*\({op}\)"):
        run(model_of(UNSUPPORTED[op](Dataset.range(8))))


def test_what_is_no_pipeline_is_refused():
    from tensorplan.formats.onnx.sample import sample_model

    with pytest.raises(TensorplanError, match="no input pipeline"):
        run(sample_model())
    with pytest.raises(TypeError, match=r"tensorplan\.load"):
        run(Dataset.range(3))


def test_a_pipeline_of_too_many_stages_is_refused():
    dataset = Dataset.range(3)
    for _ in range(199):
        dataset = dataset.take(5)
    assert list(run(model_of(dataset))) == [0, 1, 2]
    with pytest.raises(TensorplanError, match="200 stages"):
        run(model_of(dataset.take(5)))


def threaded():
    return Dataset.range(3).repeat().prefetch(2).map(plain(large), 2).batch(2).prefetch(2)


def test_closing_early_stops_the_threads(threads):
    elements = run(model_of(threaded()))
    assert threads() == []
    next(elements)
    assert threads()
    elements.close()
    assert threads() == []
    assert next(elements, None) is None


def test_dropping_the_iterator_stops_the_threads(threads):
    elements = run(model_of(threaded()))
    next(elements)
    del elements
    gc.collect()
    assert threads() == []


def test_a_thread_that_waits_on_an_endless_filter_is_stopped():
    rare = Dataset.range(2**62).filter(plain(lambda x: x < 3))
    assert list(run(model_of(rare.prefetch(1).prefetch(1).take(3)))) == [0, 1, 2]


def test_an_endless_source_runs_in_bounded_memory():
    elements = run(model_of(threaded()))
    tracemalloc.start()
    try:
        assert sum(batch.nbytes for batch in islice(elements, 300)) == 480_000_000
        assert tracemalloc.get_traced_memory()[1] < 40_000_000
    finally:
        tracemalloc.stop()
        elements.close()


def test_batches_that_are_kept_are_not_written_over():
    batches = list(run(model_of(Dataset.range(24).map(plain(large)).batch(2))))
    assert np.concatenate(batches)[:, ::50_000].tolist() == [[x, x] for x in range(24)]


def test_a_caller_cannot_change_what_later_passes_give():
    for source in (Dataset.from_tensor_slices([[1, 2]]), Dataset.range(2).batch(2).cache()):
        with pytest.raises(ValueError, match="read-only"):
            next(run(model_of(source.repeat(2))))[0] = 9


def test_it_needs_no_tensorflow_and_an_open_iterator_lets_python_exit(tmp_path):
    code = """import sys, tensorplan
elements = tensorplan.pipeline.run(tensorplan.load(sys.argv[1]))
print(next(elements), "tensorflow" in sys.modules)"""
    rare = Dataset.range(2**62).filter(plain(lambda x: x == 3)).prefetch(1)
    command = [sys.executable, "-c", code, save(rare, tmp_path / "rare.pb")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "3 False\n", "")
