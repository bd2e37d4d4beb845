import numpy as np
import pytest

from tensorplan.errors import TensorplanError, TensorplanWarning
from tensorplan.preprocessing.examples import class_numbers, read_examples
from tensorplan.preprocessing.images import ImageProcessor
from tensorplan.preprocessing.sounds import SoundProcessor
from tensorplan.preprocessing.tables import Example, read_texts
from tensorplan.preprocessing.text import TextProcessor

Image = pytest.importorskip("PIL.Image")
TEXT = TextProcessor("", 8)
PAIRS = [("who is it", "A cat, it is"), ("and then", 'It said "no"')]


def read(tmp_path, name, contents):
    (path := tmp_path / name).write_bytes(contents.encode())
    return read_examples(path, TEXT)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.csv", 'who is it,"A cat, it is"\nand then,"It said ""no"""\n'),
        ("a.csv", '\ufeffid,Passage,Query\r\n1,"A cat, it is",who is it\r\n\r\n'
                  '2,"It said ""no""",and then'),
        ("a.CSV", 'sep=;\nMy pairs;\nquery;text\nwho is it;A cat, it is\n'
                  ';\nand then;"It said ""no"""\n'),
        ("a.csv", 'query,doc,label\n,,-\nwho is it,"A cat, it is",1\n'
                  'and then,"It said ""no""",0\n'),
        ("a.tsv", 'who is it\tA cat, it is\nand then\tIt said "no"\n'),
        ("a.txt", 'who is it\tA cat, it is\nand then\tIt said "no"\n'),
        ("a.jsonl", '["who is it", "A cat, it is"]\n\n'
                    '{"doc": "It said \\"no\\"", "query": "and then"}'),
        ("a.json", '[["who is it", "A cat, it is"],\n ["and then", "It said \\"no\\""]]'),
    ],
)  # fmt: skip
def test_pairs_as_people_save_them(name, contents, tmp_path):
    assert [example.item for example in read(tmp_path, name, contents)] == PAIRS


def test_lines_are_texts_whatever_they_hold(tmp_path):
    found = read(tmp_path, "a.txt", '\ufeffone, two\r\n\r\n "three\u2028four \n')
    assert [example.item for example in found] == ["one, two", '"three\u2028four']


@pytest.mark.parametrize(
    "contents", ["review,label\nso good,Positive\nso bad,0\n", "so good,1\nso bad,0\n"]
)
def test_labels_are_names_or_numbers(contents, tmp_path):
    assert class_numbers(read(tmp_path, "a.csv", contents), ["NEGATIVE", "POSITIVE"]) == [1, 0]


def test_a_label_that_is_no_class_is_named():
    assert class_numbers([Example("a", "Tabby_cat")], ["dog", "tabby, tabby cat"]) == [1]
    with pytest.raises(TensorplanError, match="'bird', which is no class; its classes are dog"):
        class_numbers([Example("a", "bird")], ["dog"])


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.csv", "text,label\nso good,1\nbad, so bad,0\nso so,1\n", "line 3 has 3 cells"),
        ("a.csv", "remark,mood\nso good,glad\nso bad,sad\n", "cannot tell which columns"),
        ("a.csv", "tweet\nso good\nso bad\nso so\n", "name them in a first row"),
        ("a.jsonl", '{"text": "a"}\n{"text": }', "not valid JSON.*line 2"),
        ("a.jsonl", '{"text": "a"}\n{"id": 3}', "record 2 has no text"),
        ("a.txt", "a\0b\0", "UTF-8"),
        ("a.txt", "\n\n", "no samples"),
        ("a.png", "", "takes text"),
        ("a.xlsx", "", "save it as CSV"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(name, contents, cause, tmp_path):
    with pytest.raises(TensorplanError, match=f"{name}: .*{cause}"):
        read(tmp_path, name, contents)


def test_a_folder_gives_its_images_with_their_subfolders_as_labels(tmp_path):
    for name in ("cat/a.JPG", "cat/._a.JPG", "dog/b.png", "Thumbs.db", ".DS_Store", "notes.docx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("no image")
    with pytest.warns(TensorplanWarning, match=r"notes\.docx: left out"):
        found = read_examples(tmp_path, ImageProcessor())
    assert [(path.name, label) for path, label in found] == [("a.JPG", "cat"), ("b.png", "dog")]
    with pytest.raises(TensorplanError, match=r"a\.JPG: this is no image"):
        ImageProcessor()(found[0].item)


def test_images_as_people_save_them(tmp_path):
    grey = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
    clean, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6  # a camera that was held upright
    clean.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for mode, name in (("P", "palette.png"), ("RGBA", "alpha.png"), ("CMYK", "print.tif")):
        clean.convert(mode).save(tmp_path / name)
    for path in tmp_path.iterdir():
        found = ImageProcessor(scale=1)(path)["pixel_values"]
        np.testing.assert_array_equal(found, np.broadcast_to(grey, (1, 3, 4, 6)), path.name)


def test_a_sound_is_mixed_down_and_resampled(tmp_path):
    soundfile = pytest.importorskip("soundfile")

    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate // 2) / rate) / 2

    soundfile.write(tmp_path / "a.flac", np.c_[tone(44100) * 1.5, tone(44100) / 2], 44100)
    found = SoundProcessor(16000)(tmp_path / "a.flac")["input_values"][0]
    np.testing.assert_allclose(found[200:-200], tone(16000)[200:-200], atol=1e-3)


@pytest.mark.parametrize("header", ["review,sentiment", "utterance,intent", "text,label"])
def test_a_class_that_is_named_like_a_column_is_no_header(tmp_path, header):
    found = read(tmp_path, "a.csv", f"{header}\nA fine film,positive\nWho is it,question\n")
    assert found == [("A fine film", "positive"), ("Who is it", "question")]


@pytest.mark.parametrize("header", ["", "tweet,mood\n"])
def test_classes_are_never_read_as_the_texts(tmp_path, header):
    with pytest.raises(TensorplanError, match="cannot tell which columns"):
        read(tmp_path, "a.csv", f"{header}A fine film,positive\nSo dull,negative\nI ran,negative\n")


def test_a_model_without_pairs_takes_the_first_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("question,answer\nhow to pay,by card\n")
    assert read_texts(path, takes_pairs=False) == [Example("how to pay")]


def test_texts_take_their_folders_name_as_a_label(tmp_path):
    for label in ("neg", "pos"):
        (tmp_path / label).mkdir()
        (tmp_path / label / "a.txt").write_text("one line")
    assert [example.label for example in read_examples(tmp_path, TEXT)] == ["neg", "pos"]


@pytest.mark.parametrize("first", [0, 1])
def test_classes_that_are_named_by_numbers_keep_their_order(first):
    examples = [Example("x", first + at) for at in range(5)]
    assert class_numbers(examples, [*"12345"]) == [0, 1, 2, 3, 4]


def test_deep_pixels_are_scaled_or_refused():
    pixels = np.linspace(0, 65535, 64).reshape(8, 8)
    pgm = b"P5 8 8 65535\n" + pixels.astype(">u2").tobytes()
    assert ImageProcessor()(pgm)["pixel_values"].mean() == pytest.approx(0.5, abs=0.01)
    with pytest.raises(TensorplanError, match="32 bits"):
        ImageProcessor()(Image.fromarray(np.float32(pixels)))
