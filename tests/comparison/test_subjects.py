"""Formats, engines, plans and PyTorch on either side."""

import json
import zipfile

import numpy as np
import onnx
import pytest

import tensorplan
from tensorplan.comparison import subjects, traces
from tensorplan.engines import registry
from tensorplan.engines.onnxruntime import OnnxRuntime
from tensorplan.evaluation.verification import checker_for, missed
from tensorplan.formats.scratch import written
from tests.comparison.nets import cnn, norm, parsed


@pytest.fixture
def engine(monkeypatch):
    """Registers an engine that runs the file's text after an edit."""

    def register(edit):
        class Faulty(OnnxRuntime):
            def open(self, model, path, config):
                proto = onnx.load(path)
                edit(proto.graph)
                with written(tensorplan.load(proto)) as changed:
                    return super().open(model, changed, config)

        real = registry.find_engine

        def find(name):
            return Faulty() if name == "faulty" else real(name)

        for module in (registry, subjects):
            monkeypatch.setattr(module, "find_engine", find)
        return "faulty"

    return register


def test_an_engine_that_computes_an_op_otherwise_is_named(engine):
    def ignores_alpha(graph):
        for node in (node for node in graph.node if node.op_type == "LeakyRelu"):
            del node.attribute[:]

    (found,) = tensorplan.compare(cnn(), cnn(), backend=engine(ignores_alpha)).divergences
    assert (found.node, found.cause) == ("leak", "engine")


def test_a_wrong_fusion_is_found_though_exposing_its_tensors_prevents_it(engine):
    def fuses_wrongly(graph):
        hidden = {node.output[0] for node in graph.node} - {y.name for y in graph.output}
        for node in graph.node:
            if node.op_type == "LeakyRelu" and node.input[0] in hidden:
                del node.attribute[:]

    (found,) = tensorplan.compare(cnn(), cnn(), backend=engine(fuses_wrongly)).divergences
    assert (found.nodes, found.cause) == (["second", "leak"], "fusion")


def test_a_plan_is_looked_into_piece_by_piece(tmp_path):
    (delegate := tmp_path / "toy.toml").write_text('name = "toy"\nops = ["Conv", "Relu"]')
    plan = tensorplan.partition(cnn(w2=np.negative), delegate=delegate, strategy="all")
    assert len(plan.to_dict()["pieces"]) > 2
    assert [found.node for found in tensorplan.compare(cnn(), plan).divergences] == ["second"]


def test_segments_and_tensors_on_disk_change_nothing(monkeypatch):
    def errors():
        layers = tensorplan.compare(cnn(), cnn(w2=np.negative)).layers
        return {x.node: (round(x.error, 3), round(x.own_error, 3), x.cause) for x in layers}

    whole = errors()
    monkeypatch.setattr(subjects, "_SEGMENT_BYTES", 5000)
    monkeypatch.setattr(traces, "_MOST_BYTES_HELD", 0)
    assert errors() == whole


@pytest.mark.parametrize("name", ["saved_model", "model.tflite"])
def test_other_formats_match_across_layouts(tmp_path, name):
    import tensorflow as tf

    random, net = np.random.default_rng(0), tf.Module()
    filters = [random.normal(0, 0.3, (3, 3, n, 4)).astype(np.float32) for n in (3, 4)]
    net.filters = list(map(tf.Variable, filters))

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 3], name="image")])
    def serve(image):
        features = tf.nn.relu(tf.nn.conv2d(image, net.filters[0], 1, "SAME"))
        return tf.tanh(tf.nn.conv2d(features, net.filters[1], 1, "SAME"))

    tf.saved_model.save(net, str(saved := tmp_path / "saved_model"), serve)
    if name.endswith(".tflite"):
        (tmp_path / name).write_bytes(
            tf.lite.TFLiteConverter.from_saved_model(str(saved)).convert()
        )
    text = """g (float[n, 3, 8, 8] x) => (float[n, 4, 8, 8] y) {
        [first] a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        b = Relu (a)
        [second] c = Conv <pads = [1, 1, 1, 1]> (b, w2)
        y = Tanh (c)
    }"""
    w1, w2 = (w.transpose(3, 2, 0, 1) for w in filters)
    result = tensorplan.compare(parsed(text, {"w1": w1, "w2": w2}), tmp_path / name)
    assert result.agrees
    assert result.matched.matched == result.matched.tensors
    spoilt = parsed(text, {"w1": w1, "w2": np.cos(w2 * 50)})
    assert [found.node for found in tensorplan.compare(tmp_path / name, spoilt).divergences] == [
        "second"
    ]
    (found,) = tensorplan.compare(spoilt, tmp_path / name).divergences
    assert (found.reference_nodes[0], found.cause) == ("second", "weights")


@pytest.fixture(scope="module")
def module():
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(16, 32), torch.nn.Linear(32, 8)
            self.register_buffer("gain", torch.rand(8), persistent=False)

        def forward(self, x):
            hidden = self.first(x).relu_()
            hidden[:, :4] = 0
            with torch.no_grad():
                return self.second(hidden) * self.gain

    torch.manual_seed(0)
    return Net().eval()


def converted(module, factor=1):
    text = """g (float[n, 16] input) => (float[n, 8] y) {
        a = Gemm <transB = 1> (input, w1, b1)
        b = Relu (a)
        c = Mul (b, mask)
        [second] d = Gemm <transB = 1> (c, w2, b2)
        y = Mul (d, gain)
    }"""
    arrays = (x.detach().numpy() for x in (*module.parameters(), module.gain))
    weights = dict(zip(["w1", "b1", "w2", "b2", "gain"], arrays, strict=True))
    mask = (np.arange(32) >= 4).astype(np.float32)
    return parsed(text, weights | {"mask": mask, "w2": weights["w2"] * factor})


@pytest.fixture
def archive(module, tmp_path):
    import torch

    torch.export.save(torch.export.export(module, (torch.ones(8, 16),)), tmp_path / "net.pt2")
    return tmp_path / "net.pt2"


def test_pytorch_runs_from_its_file_without_unpickling(module, archive, monkeypatch):
    import torch

    monkeypatch.setattr(torch, "load", None)
    assert tensorplan.compare(archive, converted(module)).agrees
    (found,) = tensorplan.compare(archive, converted(module, 8)).divergences
    assert (found.node, found.cause) == ("second", "scale")
    (found,) = tensorplan.compare(converted(module, 8), archive).divergences
    assert found.reference_nodes[-1] == "second"


def test_a_module_is_traced_for_samples_of_several_sizes(module):
    samples = [{"x": np.ones((rows, 16), np.float32).cumsum(1)} for rows in (8, 5)]
    assert tensorplan.compare(module, converted(module), inputs=samples).agrees
    assert not tensorplan.compare(module, converted(module, 2)).agrees


@pytest.mark.parametrize(
    ("member", "old", "new", "complaint"),
    [
        ("weights_config.json", '"use_pickle": false', '"use_pickle": true', "stored as a pickle"),
        ("model.json", "torch.ops.aten.mul.Tensor", "torch.ops.mine.mul.default", "own tensor ops"),
    ],
)
def test_an_archive_that_needs_more_than_tensor_ops_is_refused(
    module, archive, member, old, new, complaint
):
    changed = archive.with_name("changed.pt2")
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            contents = source.read(name)
            if name.endswith(member):
                contents = json.dumps(json.loads(contents)).replace(old, new).encode()
            target.writestr(name, contents)
    with pytest.raises(tensorplan.TensorplanError, match=complaint):
        tensorplan.compare(changed, converted(module))


def test_run_against_rounds_float16_and_says_where():
    def in_halves(gain):
        model = norm("float16", gain)
        first, *_, last = model.graph.node
        first.input[0], last.output[0] = "narrow", "result"
        model.graph.node.insert(0, onnx.helper.make_node("Cast", ["x"], ["narrow"], to=10))
        model.graph.node.append(onnx.helper.make_node("Cast", ["result"], ["y"], to=1))
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.elem_type = 1
        return model

    assert tensorplan.run(in_halves(1), check=norm("float32", 1), max_error=0.01).mismatches == []
    result = tensorplan.run(in_halves(100), check=norm("float32", 100), max_error=0.01)
    assert result.mismatches
    assert "node 'square' (Mul)" in result.to_dict()["check"]["divergence"]


def test_a_check_reports_the_task_metrics_that_are_missed():
    samples = [{"x": x} for x in np.random.default_rng(0).random((8, 1, 3, 12, 12), np.float32)]
    checker = checker_for(tensorplan.load(cnn()), samples, None, np.inf, None, 0)
    for factor, count in ((2, 0), (-1, 1)):
        outputs = [{"y": factor * sample.expected["y"]} for sample in checker.reference.samples]
        assert len(missed(checker.scores({"cosine": 0.99}, outputs))) == count


def test_a_model_that_amplifies_rounding_is_not_blamed_on_the_engine(engine):
    def rounds_otherwise_when_fused(graph):
        if len(graph.output) == 1:
            graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32(1e8 + 8), "gain"))

    text = "g (float[64] x) => (float[64] y) { loud = Mul(x, gain)  y = Sin(loud) }"
    model = parsed(text, {"gain": np.float32(1e8)})
    found = tensorplan.compare(model, model, backend=engine(rounds_otherwise_when_fused))
    assert [each.cause for each in found.divergences] == ["sensitive"]


def test_tensors_whose_sizes_depend_on_data_are_traced_a_few_at_a_time(monkeypatch):
    def run_part(self, part, config):
        outputs.append(len(part.model.graph.outputs))
        return real(self, part, config)

    chain = " ".join(f"t{at + 1} = Sin(t{at})" for at in range(60))
    start = "found = NonZero(x)  t0 = Cast<to = 1>(found)"
    model = parsed(f"g (float[8] x) => (float[1, n] t60) {{ {start} {chain} }}")
    outputs, real = [], subjects.ComparedPlan.run_part
    monkeypatch.setattr(subjects.ComparedPlan, "run_part", run_part)
    assert tensorplan.compare(model, model).agrees
    assert max(outputs) < 20


def test_indices_that_come_as_floats_do_not_make_a_model_seem_sensitive(engine):
    def fuses_wrongly(graph):
        if len(graph.output) == 1 and [n.op_type for n in graph.node[-2:]] == ["Gather", "Sin"]:
            graph.node[-1].op_type = "Cos"

    nodes = "at = Cast<to = 7>(ids)  rows = Gather(table, at)  y = Sin(rows)"
    table = np.random.default_rng(0).normal(size=(9, 16)).astype(np.float32)
    model = parsed(f"g (float[8] ids) => (float[8, 16] y) {{ {nodes} }}", {"table": table})
    inputs = {"ids": np.arange(1, 9, dtype=np.float32)}
    found = tensorplan.compare(model, model, inputs=inputs, backend=engine(fuses_wrongly))
    assert [each.cause for each in found.divergences] == ["fusion"]
