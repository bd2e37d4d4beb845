import shutil

import numpy as np
import pytest
import tensorflow as tf

import tensorplan
from tensorplan.formats.tensorflow.protos import SavedModel
from tests.formats.tensorflow import oracle, samples


def contents(path):
    if not path.is_dir():
        return oracle.parsed(path)
    files = {p.relative_to(path).as_posix(): p.read_bytes() for p in path.rglob("*") if p.is_file()}
    return files | {"saved_model.pb": SavedModel.FromString(files["saved_model.pb"])}


@pytest.mark.parametrize("sample", samples.ALL)
def test_a_copy_is_the_same_model(sample, built, tmp_path):
    path = built(sample)
    tensorplan.save(tensorplan.load(path), copy := tmp_path / path.name)
    assert contents(copy) == contents(path)


@pytest.mark.parametrize("sample", samples.ALL)
def test_a_model_with_its_shapes_stored_gives_the_same_outputs(sample, built, tmp_path, cli):
    path, copy = built(sample), tmp_path / built(sample).name
    assert cli("shapes", path, "--dim", "batch=2", "-o", copy).status == 0
    oracle.check_same(path, copy)


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt", "folder"])
@pytest.mark.parametrize("sample", [samples.frozen_text, samples.lstm_v1, samples.branches])
def test_the_name_picks_the_form_and_inputs_and_outputs_keep_theirs(sample, name, built, tmp_path):
    tensorplan.save(tensorplan.load(built(sample)), tmp_path / name)
    oracle.check_same(built(sample), tmp_path / name)


def test_a_model_can_be_written_over_itself(built, tmp_path, cli):
    folder = shutil.copytree(built(samples.classifier), tmp_path / "model")
    for flags in ([], ["--freeze"]):
        assert cli("optimize", folder, "-o", folder, *flags).status == 0
        oracle.check_same(built(samples.classifier), folder, tolerance=1e-5)


@pytest.mark.parametrize("options", [{}, {"add": ["inline-calls"]}, {"freeze": True}])
def test_other_signatures_and_assets_survive_a_rewrite(options, built, tmp_path):
    path, copy = built(samples.vocabulary), tmp_path / "copy"
    tensorplan.optimize(path, **options).save(copy)
    for signature in ("serving_default", "count"):
        oracle.check_same(path, copy, signature=signature)


def test_a_rewritten_model_still_loads_as_objects(built, tmp_path):
    path, copy = built(samples.lstm), tmp_path / "copy"
    tensorplan.optimize(path).save(copy)
    before, after = (tf.saved_model.load(str(folder)) for folder in (path, copy))
    x = tf.constant(samples.drawn(2, 3, 4))
    outputs = [model.signatures["serving_default"](x)["output_0"] for model in (before, after)]
    np.testing.assert_array_equal(*outputs)
    np.testing.assert_array_equal(before.state[0], after.state[0])


def test_a_signature_keeps_the_nodes_that_another_one_rewrites(tmp_path):
    v1, path, copy = oracle.v1, tmp_path / "model", tmp_path / "copy"
    with v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder("float32", [2, 4])
        features = tf.transpose(x @ samples.drawn(4, 3))
        signatures = {
            name: v1.saved_model.predict_signature_def({"x": x}, {"y": y})
            for name, y in {"serving_default": features * 3, "features": features}.items()
        }
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    result = tensorplan.optimize(path)
    assert "fold-scale-and-bias" in [step.rule for step in result.steps]
    result.save(copy)
    for name in signatures:
        oracle.check_same(path, copy, signature=name, tolerance=1e-5)


@pytest.mark.parametrize(
    ("sample", "name", "cause"),
    [
        (samples.classifier, "model.pb", "--freeze"),
        (samples.vocabulary, "model.pbtxt", "Name a folder"),
        (samples.frozen, "model.onnx", "in .pb or .pbtxt, or name a folder"),
    ],
)
def test_a_form_that_would_lose_something_is_refused(sample, name, cause, built, tmp_path, cli):
    result = cli("shapes", built(sample), "-o", tmp_path / name)
    assert (result.status, cause in result.err, list(tmp_path.iterdir())) == (2, True, [])
