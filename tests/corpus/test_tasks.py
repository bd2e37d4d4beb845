"""`predict` on real repositories, beside their own pipelines. Those not yet fetched are skipped."""

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

import tensorplan
from corpus import raw
from tensorplan.api.models import load_runnable

transformers = pytest.importorskip("transformers")
TEXTS = [*raw.sentences(6), "Zoë met 李雷 in São Paulo. " * 150]


@pytest.fixture(autouse=True)
def _users_exports(monkeypatch):
    """An export takes a quarter of a minute, so those in the user's cache are used."""
    monkeypatch.delenv("TENSORPLAN_CACHE")


def session_of(repository):
    if not isinstance(try_to_load_from_cache(repository, "model.safetensors"), str):
        pytest.skip(f"run: hf download {repository}")
    return tensorplan.Session(load_runnable(f"hf://{repository}"))


def photographs():
    for package in ("skimage", "sklearn"):
        pytest.importorskip(package, reason="the photographs come with the bench extra")
    return list(raw.photographs(3))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "repository",
    ["sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"],
)
def test_embeddings(repository):
    found = session_of(repository).predict(TEXTS)
    own = pytest.importorskip("sentence_transformers").SentenceTransformer(repository)
    np.testing.assert_allclose(found, own.encode(TEXTS), atol=1e-5)


def test_a_reranker():
    pairs, repository = (
        [*raw.pairs(2, 3), (TEXTS[0], TEXTS[-1])],
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    )
    found = session_of(repository).predict(pairs)
    own = pytest.importorskip("sentence_transformers").CrossEncoder(repository)
    np.testing.assert_allclose(found, own.predict(pairs), atol=1e-4)


@pytest.mark.parametrize(
    ("repository", "task", "options"),
    [
        (
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "text",
            {"truncation": True},
        ),
        ("microsoft/resnet-50", "image", {}),
        ("google/vit-base-patch16-224", "image", {}),
    ],
    ids=["text", "resnet", "vit"],
)
def test_classifiers(repository, task, options):
    session, inputs = session_of(repository), TEXTS if task == "text" else photographs()
    wanted = transformers.pipeline(f"{task}-classification", repository)(inputs, top_k=1, **options)
    for (best,), scores in zip(wanted, softmax(session.predict(inputs)), strict=True):
        assert session.labels[scores.argmax()] == best["label"]
        assert scores.max() == pytest.approx(best["score"], abs=1e-4)


def test_a_token_classifier():
    session, texts = session_of("dslim/bert-base-NER"), ["Ada lives in Paris.", "Hello"]
    wanted = transformers.pipeline("ner", "dslim/bert-base-NER")(texts, ignore_labels=[])
    for tokens, scores in zip(wanted, softmax(session.predict(texts)), strict=True):
        for token in tokens:
            assert session.labels[scores[token["index"]].argmax()] == token["entity"]
            assert scores[token["index"]].max() == pytest.approx(token["score"], abs=1e-4)


def test_image_features():
    found = session_of("facebook/dinov2-small").predict(images := photographs())
    wanted = transformers.pipeline("image-feature-extraction", "facebook/dinov2-small")(images)
    np.testing.assert_allclose(found, np.concatenate(wanted), atol=2e-3)


def test_a_model_of_speech(tmp_path):
    """Its checkpoint lacks a vector that only training reads."""
    soundfile, torch = pytest.importorskip("soundfile"), pytest.importorskip("torch")
    session = session_of(repository := "facebook/wav2vec2-base-960h")
    sound = np.float32(np.sin(np.arange(12_000) ** 1.3 / 50) / 2)
    soundfile.write(tmp_path / "sound.wav", sound, 16000, "FLOAT")
    prepare = transformers.AutoFeatureExtractor.from_pretrained(repository)
    with torch.no_grad():
        own = transformers.AutoModelForCTC.from_pretrained(repository)
        wanted = own(**prepare(sound, sampling_rate=16000, return_tensors="pt")).logits[0]
    np.testing.assert_allclose(session.predict(tmp_path / "sound.wav"), wanted, atol=1e-2)


_TINY = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32}
_WHISPER = {"encoder_layers": 1, "d_model": 48, "max_source_positions": 150}


@pytest.mark.parametrize(
    ("family", "settings", "extractor"),
    [
        ("Wav2Vec2", _TINY | {"conv_dim": [16] * 7}, {}),
        ("AST", _TINY | {"max_length": 200}, {"max_length": 200}),
        ("Whisper", _WHISPER, {"chunk_length": 3}),
    ],
)
def test_audio_classifiers_with_seeded_weights(family, settings, extractor, tmp_path, monkeypatch):
    soundfile, torch = pytest.importorskip("soundfile"), pytest.importorskip("torch")
    monkeypatch.setenv("TENSORPLAN_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**settings)
    transformers.AutoModelForAudioClassification.from_config(config).save_pretrained(tmp_path)
    getattr(transformers, f"{family}FeatureExtractor")(**extractor).save_pretrained(tmp_path)
    sound = np.float32(np.sin(np.arange(20_000) ** 1.3 / 50) / 2)
    soundfile.write(tmp_path / "sound.wav", sound, 16000, "FLOAT")
    session = tensorplan.Session(load_runnable(tmp_path))
    (best,) = transformers.pipeline("audio-classification", str(tmp_path))(sound, top_k=1)
    assert softmax(session.predict(tmp_path / "sound.wav")).max() == pytest.approx(
        best["score"], abs=1e-4
    )
