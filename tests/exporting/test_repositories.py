import json
import subprocess
import sys

import numpy as np
import pytest

import tensorplan
from tensorplan.errors import TensorplanError
from tensorplan.exporting import cache
from tests.exporting.repositories import bert, sentences, torch, transformers, with_pooling


@pytest.fixture(autouse=True)
def exports(monkeypatch):
    """They run in this process, which has imported PyTorch already."""
    jobs = []

    def here(function, job, *arguments, seconds):
        jobs.append(job)
        with monkeypatch.context() as patch:
            patch.setenv("HF_HUB_OFFLINE", "1")
            function(job, *arguments)

    monkeypatch.setattr(cache, "in_child", here)
    return jobs


def test_from_a_folder_and_lines_of_text_to_embeddings(cli, tmp_path, exports):
    model, tokenizer = bert(repository := tmp_path / "repository")
    with_pooling(repository, pooling_mode_mean_tokens=True)
    (lines := tmp_path / "lines.txt").write_text("\n".join(sentences(40)))
    flags = "--keep", "cosine=0.999", "--threads", 1, "--backend", "onnxruntime", "--seconds", 4
    result = cli("tune", repository, "--inputs", lines, *flags, "-o", tmp_path / "fast", "--json")
    assert (result.status, result.json["preprocessing"]["kind"]) == (0, "text")

    fresh = sentences(30, seed=1)
    with torch.no_grad():
        each = (tokenizer(s, truncation=True, max_length=12, return_tensors="pt") for s in fresh)
        means = torch.cat([model(**tokens)[0].mean(1) for tokens in each])
    wanted = torch.nn.functional.normalize(means).numpy()
    session = tensorplan.Session(tmp_path / "fast")
    assert (session.predict(fresh) * wanted).sum(1).mean() > 0.999
    assert session.predict(fresh[0]).shape == (32,)
    assert session.predict([]).shape == (0, 32)

    exact = tensorplan.Session(tensorplan.api.models.load_runnable(repository))
    np.testing.assert_allclose(exact.predict(fresh), wanted, atol=1e-5)
    assert exports == ["models.export_repository"]

    serve = "import sys, tensorplan; tensorplan.Session(sys.argv[1]).predict(['a cat']); "
    serve += "sys.exit(bool({'torch', 'transformers'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", serve, tmp_path / "fast"]).returncode == 0


def test_a_reranker_scores_pairs_as_cross_encoders_do(tmp_path):
    model, tokenizer = bert(tmp_path, "BertForSequenceClassification", num_labels=1)
    pairs = list(zip(sentences(6), sentences(6, seed=1), strict=True))
    with torch.no_grad():
        wanted = model(**tokenizer(pairs, padding=True, return_tensors="pt")).logits.sigmoid()
    session = tensorplan.Session(tensorplan.api.models.load_runnable(tmp_path))
    np.testing.assert_allclose(session.predict(pairs), wanted[:, 0], atol=1e-5)
    assert session.predict(pairs[0]) == pytest.approx(float(wanted[0]), abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "is_reranker"),
    [
        ({"num_labels": 1}, True),
        ({"num_labels": 2}, False),
        ({"num_labels": 1, "problem_type": "regression"}, False),
        ({"num_labels": 1, "problem_type": "regression", "sentence_transformers": {}}, True),
    ],
)
def test_the_stored_preprocessing_says_whether_two_texts_are_a_pair(
    settings, is_reranker, tmp_path
):
    from tensorplan.exporting.repositories import preprocessing_at

    bert(tmp_path, "BertForSequenceClassification", **settings)
    assert preprocessing_at(str(tmp_path)).processor.ranks_pairs is is_reranker


@pytest.mark.parametrize(
    "mode", ["cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
)
def test_pooling_ignores_the_padding(mode, tmp_path):
    from tensorplan.exporting.pooling import SentenceHead
    from tensorplan.exporting.sentence_modules import read_modules

    with_pooling(tmp_path, pooling_mode=mode)
    tokens = torch.randn(1, 5, 4, generator=torch.Generator().manual_seed(0))
    real = tokens[0, :3]
    weighted = (real * torch.tensor([[1], [2], [3]])).sum(0)
    wanted = {"cls": real[0], "max": real.amax(0), "weightedmean": weighted, "lasttoken": real[2]}
    found = SentenceHead(tmp_path, read_modules(tmp_path))(tokens, torch.tensor([[1, 1, 1, 0, 0]]))
    unit = torch.nn.functional.normalize(wanted.get(mode, real.sum(0)), dim=0)
    np.testing.assert_allclose(found[0], unit, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ConvNextImageProcessorPil", {"size": {"shortest_edge": 64}, "crop_pct": 0.875}),
        ("ViTImageProcessorPil", {"size": {"height": 48, "width": 64}}),
        ("CLIPImageProcessorPil", {"size": {"shortest_edge": 70}, "crop_size": 63}),
        ("Wav2Vec2FeatureExtractor", {}),
        ("WhisperFeatureExtractor", {"chunk_length": 2}),
        ("ASTFeatureExtractor", {"max_length": 100, "num_mel_bins": 40}),
    ],
)
def test_a_stored_processor_gives_the_arrays_of_the_repositorys_own(name, settings, tmp_path):
    from tensorplan.exporting.repositories import preprocessing_at

    (own := getattr(transformers, name)(**settings)).save_pretrained(tmp_path)
    random = np.random.default_rng(1)
    if "Image" in name:
        item, options = random.integers(256, size=(131, 77, 3), dtype=np.uint8), {}
    else:
        item, options = np.float32(random.normal(size=12345) / 9), {"sampling_rate": 16000}
    wanted, made = (
        own([item], return_tensors="np", **options),
        preprocessing_at(str(tmp_path)).processor(item),
    )
    key = own.model_input_names[0]
    np.testing.assert_allclose(made[key], wanted[key], atol=1e-3)


def rewrite_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "pickles"),
        (lambda f: rewrite_config(f, model_type="own", auto_map={"AutoModel": "a.B"}), "own code"),
        (lambda f: rewrite_config(f, num_hidden_layers=2), "weights lack encoder.layer.1"),
        (lambda f: rewrite_config(f, architectures=["BertLMHeadModel"]), "generates text"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "the export failed"),
        (lambda f: (f / "modules.json").write_text('[{"type": "own.Module"}]'), "own.Module"),
    ],
)
def test_what_cannot_be_exported_says_why(spoil, cause, cli, tmp_path):
    bert(repository := tmp_path / "repository")
    spoil(repository)
    result = cli("tune", repository, "-o", tmp_path / "fast")
    assert (result.status, cause in result.err) == (2, True), result.err


def test_weights_that_are_never_read_may_be_missing():
    from tensorplan.exporting.models import _require_weights

    class Task(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Linear(2, 2)
            self.model.for_training = torch.nn.Parameter(torch.ones(2))
            self.model.has_own_code = False

        def forward(self, x):
            return self.model(x)

    program = torch.export.export(task := Task(), (torch.ones(1, 2),))
    with pytest.raises(TensorplanError, match="weights lack weight,"):
        _require_weights(program, {"for_training", "weight"}, task.model)


def test_a_missing_extra_is_named(cli, tmp_path, monkeypatch):
    bert(tmp_path)
    own = cache.version
    monkeypatch.setattr(
        cache, "version", lambda name: own(name.replace("onnxscript", "no-onnxscript"))
    )
    result = cli("tune", tmp_path, "-o", tmp_path / "fast")
    assert (result.status, "pip install 'tensorplan[export]'" in result.err) == (2, True)


def test_a_gated_repository_says_so(cli, tmp_path, monkeypatch):
    import huggingface_hub
    from huggingface_hub.errors import GatedRepoError

    def refuse(*_, **__):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", refuse)
    result = cli("tune", "hf://owner/repo", "-o", tmp_path / "fast")
    assert (result.status, "is gated" in result.err) == (2, True)


def test_a_bare_name_gets_a_hint():
    with pytest.raises(TensorplanError, match=r"write hf://owner/model-v1\.5"):
        tensorplan.tune("owner/model-v1.5")
