"""Realistic inputs for some of the corpus: prose, photographs, pages, speech and music.

The prose is Python's own manual, and the photographs come with scikit-image. The pages are that
prose as Pillow prints it, the speech is whisper's features of a voice synthesizer, and the music is
synthesized chords.
"""

from functools import cache
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

from corpus import MODELS

WORDS = " ".join(topics[name] for name in sorted(topics)).split()
PHOTOGRAPHS = ("astronaut", "coffee", "chelsea", "rocket", "camera", "coins", "brick", "clock")


def prose(random, words):
    start = random.integers(len(WORDS) - words)
    return " ".join(WORDS[start : start + words])


@cache
def tokenizer(repository):
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    loaded.no_padding()
    loaded.enable_truncation(128)
    return loaded


def tokens(repository):
    return lambda random: np.int64([tokenizer(repository).encode(prose(random, 300)).ids])


def sentence(random):
    ids = tokens("Xenova/all-MiniLM-L6-v2")(random)
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def photograph(random, size=224):
    from skimage import data

    whole = Image.fromarray(getattr(data, random.choice(PHOTOGRAPHS))()).convert("RGB")
    side = round(min(whole.size) * random.uniform(0.5, 1))
    left, top = (int(random.integers(length - side + 1)) for length in whole.size)
    return whole.crop((left, top, left + side, top + side)).resize((size, size))


def planes(image, mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)):
    return np.float32((np.asarray(image) / 255 - mean) / deviation).transpose(2, 0, 1)[None].copy()


def printed(random, width, height, points):
    paper, ink = (tuple(random.integers(*levels, 3)) for levels in ((190, 256), (0, 70)))
    page, font = Image.new("RGB", (width, height), paper), ImageFont.load_default(points)
    for top in range(4, height - points, 2 * points):
        ImageDraw.Draw(page).text((4, top), prose(random, 6), ink, font)
    return page


def line_of_text(random):
    return planes(printed(random, 192, 48, 32).rotate(180 * random.integers(2)), 0.5, 0.5)


@cache
def voice():
    import onnxruntime

    return onnxruntime.InferenceSession(MODELS["piper"].path)


def speech(random):
    """Babble: letters are taken for phonemes, with the blank between them that piper expects."""
    from transformers import WhisperFeatureExtractor

    letters = [
        14 + ord(c) - ord("a") if c != " " else 3
        for c in prose(random, 60).lower()
        if c == " " or "a" <= c <= "z"
    ]
    ids = np.int64([[1, 0, *(n for letter in letters for n in (min(letter, 38), 0)), 2]])
    feeds = {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}
    sound = voice().run(None, feeds)[0].ravel()
    sound = np.interp(np.arange(0, len(sound), 22050 / 16000), np.arange(len(sound)), sound)
    return WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np").input_features


def music(random):
    time, sound = np.arange(43844) / 22050, random.normal(0, 0.002, 43844)
    for _ in range(8):
        pitch, since = 440 * 2 ** (random.integers(-24, 18) / 12), time - random.uniform(0, 1.6)
        tone = sum(np.sin(2 * np.pi * pitch * n * since) / n**1.5 for n in range(1, 7))
        sound += 0.1 * tone * np.exp(-3 * abs(since)) * (since > 0)
    return np.float32(sound).reshape(1, -1, 1)


MAKERS = {
    "minilm": sentence,
    "bert-base": tokens("google-bert/bert-base-uncased"),
    "distilgpt2": tokens("distilbert/distilgpt2"),
    "whisper-tiny-encoder": speech,
    "resnet50": lambda random: planes(photograph(random)),
    "ocr-det": lambda random: planes(printed(random, 320, 320, int(random.integers(14, 26)))),
    "ocr-cls": line_of_text,
    "basic-pitch-onnx": music,
}


def samples(name, count, seed=0):
    """Each is arrays by name. They are kept beside the model, as speech is slow to make."""
    entry, random = MODELS[name], np.random.default_rng(seed)
    path = entry.path.with_name(f"samples-{count}-{seed}.npz")
    if not path.exists():
        made = [MAKERS[name](random) for _ in range(count)]
        made = [
            each if isinstance(each, dict) else {next(iter(entry.inputs)): each} for each in made
        ]
        np.savez(path, **{key: np.stack([each[key] for each in made]) for key in made[0]})
    return path
