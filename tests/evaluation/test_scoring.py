import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import tensorplan
from tensorplan.errors import UsageError
from tensorplan.evaluation.intervals import share_interval
from tensorplan.evaluation.metrics import ErrorMeter
from tensorplan.evaluation.samples import Annotated
from tensorplan.evaluation.scoring import Scorer
from tensorplan.evaluation.traffic import Traffic, mix_of, size_of, under_load
from tests import oracle


def noisy(shape, noise, seed=0):
    random = np.random.default_rng(seed)
    clean = random.normal(size=shape)
    return clean, clean + noise * random.normal(size=shape)


def score(metric, target, a, b, name="y", feeds=None):
    """Each row of `a` and `b` is a sample."""
    feeds = feeds or [{}] * len(a)
    scorer = Scorer(None, feeds[0], {name: a[:1]}, {metric: target})
    rows = zip(feeds, a, b, strict=True)
    return scorer.scores([scorer.observe(x, {name: y[None]}, {name: z[None]}) for x, y, z in rows])[
        0
    ]


def test_cosine_is_the_mean_with_students_interval():
    a, b = noisy((50, 32), 0.05)
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    found = score("cosine", 0.99, a, b)
    assert (found.value, found.status) == (pytest.approx(cosines.mean()), "kept")
    wanted = stats.t.interval(0.9, 49, cosines.mean(), stats.sem(cosines))
    assert (found.low, found.high) == pytest.approx(wanted)
    assert score("cosine", 0.9999, a, b).status == "missed"


def test_top_answers_are_shares_with_exact_intervals():
    a, b = noisy((200, 20), 0.5)
    hits = int((a.argmax(1) == b.argmax(1)).sum())
    found = score("top1", 0.5, a, b)
    assert found.value == hits / 200
    assert (found.low, found.high) == pytest.approx(stats.binomtest(hits, 200).proportion_ci(0.9))
    among = [x.argmax() in y.argsort()[-5:] for x, y in zip(a, b, strict=True)]
    assert score("top5", 0.5, a, b).value == np.mean(among)


def test_a_model_that_ties_all_classes_has_no_top_five():
    a, _ = noisy((20, 10), 0)
    assert score("top5", 0.5, a, np.zeros_like(a)).value == 0


def test_too_few_samples_get_the_number_that_is_needed():
    a = 10 * np.eye(10)[np.arange(149) % 10]
    found = score("top1", 0.98, a[:40], a[:40] + 0.1)
    assert (found.value, found.status, found.needed) == (1, "unsure", 149)
    assert score("top1", 0.98, a[:148], a[:148] + 0.1).status == "unsure"
    assert score("top1", 0.98, a, a + 0.1).status == "kept"
    assert score("top1", 0.98, a[:2], a[:2]).status == "kept"


def test_tokens_that_fail_together_count_as_one():
    together = share_interval([(0, 100)] * 2 + [(100, 100)] * 48)
    assert together == pytest.approx(share_interval([(0, 1)] * 2 + [(1, 1)] * 48))


def test_divergence_takes_logits_or_probabilities():
    a, b = noisy((20, 7), 0.3)
    p, q = (np.exp(x) / np.exp(x).sum(1, keepdims=True) for x in (a, b))
    wanted = pytest.approx(stats.entropy(p, q, axis=1).mean())
    assert (score("kl", 1, a, b).value, score("kl", 1, p, q).value) == (wanted, wanted)
    assert [score("kl", limit, a, b).status for limit in (1, 0.001)] == ["kept", "missed"]


def test_signal_to_noise_is_in_decibels():
    a, b = noisy((12, 3, 20, 20), 0.01)
    assert score("snr", 30, a, b).value == pytest.approx(40, abs=0.3)


def test_recall_of_embeddings_counts_shared_neighbours():
    a, b = noisy((60, 16), 0.2)

    def nearest(x):
        unit = x / np.linalg.norm(x, axis=1, keepdims=True)
        return [set(row[1:6]) for row in np.argsort(-unit @ unit.T)]

    wanted = np.mean([len(x & y) / 5 for x, y in zip(nearest(a), nearest(b), strict=True)])
    assert score("recall@5", 0.5, a, b, "embeddings").value == pytest.approx(wanted)


def test_scores_are_ranked_within_their_queries():
    a, b = noisy((100, 1), 0.3)
    assert score("spearman", 0.5, a, b).value == pytest.approx(stats.spearmanr(a, b)[0])
    feeds = [Annotated({}, query=at // 10) for at in range(100)]
    each = [
        stats.spearmanr(x, y)[0] for x, y in zip(a.reshape(10, 10), b.reshape(10, 10), strict=True)
    ]
    assert score("spearman", 0.5, a, b, feeds=feeds).value == pytest.approx(np.mean(each))


def test_accuracy_drops_by_what_is_lost_less_what_is_gained():
    a, b = noisy((200, 4), 0.5)
    labels = (a + noisy((200, 4), 0, seed=1)[0]).argmax(1)
    found = score("accuracy_drop", 0.5, a, b, feeds=[Annotated({}, label) for label in labels])
    wanted = np.mean(a.argmax(1) == labels) - np.mean(b.argmax(1) == labels)
    assert found.low < found.value == pytest.approx(wanted)
    assert found.before == pytest.approx(np.mean(a.argmax(1) == labels))


BOXES = np.float32([[0, 0, 10, 10], [20, 20, 30, 40], [50, 50, 60, 60]])
CENTRED = np.concatenate([(BOXES[:, :2] + BOXES[:, 2:]) / 2, BOXES[:, 2:] - BOXES[:, :2]], 1)


def anchors(scores):
    table = np.zeros((1, 6, 400), np.float32)
    table[0, :4, :3], table[0, 4, :3] = CENTRED.T, scores
    return {"output0": table}


@pytest.mark.parametrize(
    "outputs",
    [
        lambda scores: {"boxes": BOXES[::-1], "scores": scores[::-1], "labels": np.arange(3)},
        lambda scores: {"out": np.c_[BOXES, scores, [0, 1, 2]][None]},
        lambda scores: {"pred_boxes": CENTRED[None], "logits": np.log(scores / (1 - scores))[None]},
        anchors,
    ],
)
def test_detections_are_matched_by_class_and_overlap(outputs):
    a, b = outputs(np.float32([0.9, 0.8, 0.1])), outputs(np.float32([0.7, 0.1, 0.1]))
    scorer = Scorer(None, {}, a, {"detections": 0.9})
    assert scorer.scores([scorer.observe({}, a, b)])[0].value == pytest.approx(2 / 3)


def head_scores(head, objects, boxes=40):
    """The first boxes hold an object of class 1. The others are empty."""
    is_object = np.arange(boxes) < objects
    if head == "sigmoids":
        logits = np.tile(np.float32([-6, -5]), (boxes, 1))
        logits[is_object, 1] = 4
        return logits
    logits = np.zeros((boxes, 2 if "one class" in head else 6), np.float32)
    logits[:, -1 if "last" in head else 0] = 6
    logits[is_object, 1] = 9
    return softmax(logits, 1) if "probabilities" in head else logits


@pytest.mark.parametrize(
    ("head", "objects"),
    [
        ("logits, last", 4),
        ("logits, last", 32),
        ("logits, first", 4),
        ("probabilities, first", 4),
        ("probabilities, first, one class", 4),
        ("probabilities, last", 32),
        ("sigmoids", 4),
    ],
)
def test_boxes_without_an_object_are_no_detections(head, objects):
    boxes = np.float32(np.arange(40)[:, None] * 10 + [0, 0, 5, 5])[None]
    a, b = ({"boxes": boxes, "scores": head_scores(head, n)[None]} for n in (objects, objects // 2))
    scorer = Scorer(None, {}, a, {"detections": 0.9})
    assert scorer.scores([scorer.observe({}, a, b)])[0].value == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("metric", "name", "width", "cause"),
    [
        ("top1", "embeddings", 8, "'embeddings' holds embeddings.*cosine, recall@10"),
        ("top5", "logits", 2, "more classes"),
        ("cosine", "logits", 1, "one score for each input.*spearman"),
        ("detections", "y", 8, "boxes"),
        ("accuracy_drop", "logits", 8, "needs labels"),
        ("cosin", "y", 8, "Did you mean 'cosine'"),
    ],
)
def test_a_metric_that_does_not_suit_is_refused(metric, name, width, cause):
    with pytest.raises(UsageError, match=cause):
        Scorer(None, {}, {name: np.ones((1, width))}, {metric: 0.9})


@pytest.mark.parametrize("shape", [(1, 16, 768), (1, 9, 6), (1, 4)])
def test_vectors_are_not_taken_for_detections(shape):
    outputs = {"output": noisy(shape, 0)[0], "other": np.ones((*shape[:-1], 3))}
    assert Scorer(None, {}, outputs, {"cosine": 0.9}).judged_outputs == {"output", "other"}


def test_outputs_that_are_not_numbers_miss_every_target():
    a, b = noisy((10, 8), 0)
    b[3, 0] = np.nan
    assert score("cosine", 0.5, a, b).status == "missed"


def test_padding_is_not_counted():
    text = """g (int64[b, n] attention_mask, float[b, n, 4] x) => (float[b, n, 4] y, float[b, 4] z)
        { y = Relu (x)  z = ReduceMax <axes = [1], keepdims = 0> (x) }"""
    model = tensorplan.load(oracle.proto(text, 17))
    feeds, a = {"attention_mask": np.array([[1, 1, 0, 0]])}, noisy((1, 4, 4), 0)[0]
    (b := a.copy())[0, 2:] = 100
    assert ErrorMeter(model).error(feeds, {"y": a}, {"y": b}).distance == 0
    assert ErrorMeter(model).error(feeds, {"z": a[..., 0]}, {"z": b[..., 0]}).distance > 1
    scorer = Scorer(model, feeds, {"y": a}, {"cosine": 0.9})
    assert scorer.scores([scorer.observe(feeds, {"y": a}, {"y": b})])[0].value == 1


def test_the_timed_requests_have_the_mean_size_of_all():
    lengths = np.random.default_rng(0).geometric(0.05, 300)
    requests = [{"x": np.zeros((1, n))} for n in lengths]
    mix = mix_of(requests, 1e9)
    assert np.mean(list(map(size_of, mix))) == pytest.approx(lengths.mean(), rel=0.05)
    assert len(mix_of(requests[:1] * 9, 1e9)) == 1


def test_each_client_sends_every_request():
    sent = []
    load = under_load(sent.append, Traffic(["a", "b"], clients=3), 0)
    assert (sorted(sent), load.requests) == ([*"aaabbb"], 6)


@pytest.mark.parametrize("axis", [1, 3])
def test_an_images_classes_are_found_at_either_end(axis):
    a = np.random.default_rng(0).normal(size=(40, 5, 16, 16))
    b = a + np.eye(5)[0, :, None, None] * 100  # every pixel becomes class 0
    found = score("top1", 0.9, *(np.moveaxis(y, 1, axis) for y in (a, b)), name="logits")
    assert found.value == pytest.approx((a.argmax(1) == 0).mean())


def test_classes_that_are_floats_are_not_taken_for_scores():
    corners = np.random.default_rng(0).random((1, 10, 2))
    boxes, classes = np.concatenate([corners, corners + 0.2], -1), np.arange(10.0)[None]
    outputs = {"ssd": boxes, "ssd:1": classes, "ssd:2": np.full((1, 10), 0.8)}
    scorer = Scorer(None, {}, outputs, {"detections": 0.9})
    seen = scorer.observe({}, outputs, outputs | {"ssd:1": classes + 20})
    assert scorer.scores([seen] * 20)[0].value == 0


def test_one_hot_labels_are_refused():
    a, b = noisy((20, 10), 0.1)
    feeds = [Annotated({}, np.eye(10, dtype=int)[row.argmax()]) for row in a]
    with pytest.raises(UsageError, match="not a one-hot row"):
        score("accuracy_drop", 0.1, a, b, "logits", feeds)
