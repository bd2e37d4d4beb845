"""Raw samples as users keep them: files of text, and folders of images or sounds."""

from collections.abc import Sequence
from pathlib import Path

from tensorplan.errors import UsageError, blaming, warn
from tensorplan.preprocessing import tables
from tensorplan.preprocessing.stored import Processor
from tensorplan.preprocessing.tables import Example
from tensorplan.preprocessing.text import TextProcessor

# Some of these cannot be read. They are listed so that they are named, and not passed over.
SUFFIXES = {
    "text": tables.SUFFIXES,
    "image": (
        ".jpg",
        ".jpeg",
        ".jfif",
        ".png",
        ".webp",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".ppm",
        ".pgm",
        ".avif",
        ".heic",
    ),
    "sound": (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".m4a"),
}


def read_examples(path: Path, processor: Processor) -> list[Example]:
    """In a folder, a file's label is the name of the subfolder that it is in."""
    with blaming(path):
        own = SUFFIXES[processor.kind]
        if not path.is_dir():
            path.stat()
            if any(path.suffix.lower() in each for each in SUFFIXES.values() if each is not own):
                raise UsageError(f"the model takes {processor.kind}, and this file holds none")
            if not isinstance(processor, TextProcessor):
                return [Example(path)]
            if not (examples := tables.read_texts(path, takes_pairs=processor.takes_pairs)):
                raise UsageError("there are no samples in this")
            return examples
        files = [file for file in sorted(path.rglob("*")) if _is_content(file.relative_to(path))]
        files = [file for file in files if file.is_file()]
        if not (taken := [file for file in files if file.suffix.lower() in own]):
            raise UsageError(
                f"the model takes {processor.kind}, and no file here ends in {', '.join(own)}"
            )
    if others := [file for file in files if file.suffix.lower() not in own]:
        more = f" and {len(others) - 1} more" if others[1:] else ""
        warn(f"{others[0]}{more}: left out, as the model takes {processor.kind}")
    labels = {file: None if file.parent == path else file.parent.name for file in taken}
    if not isinstance(processor, TextProcessor):
        return [Example(file, label) for file, label in labels.items()]
    return [
        Example(item, label if own_label is None else own_label)
        for file, label in labels.items()
        for item, own_label in read_examples(file, processor)
    ]


def _is_content(relative: Path) -> bool:
    """Not what macOS and Windows leave in folders."""
    is_hidden = any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)
    return not is_hidden and relative.name.lower() not in ("thumbs.db", "desktop.ini")


def class_numbers(examples: Sequence[Example], names: Sequence[str]) -> list[int]:
    """A label is a class's name or number. ImageNet's names list synonyms, and any will do."""
    numbers = {_plain(word): at for at, name in enumerate(names) for word in name.split(",")}
    numbers |= {_plain(name): at for at, name in enumerate(names)}
    keys = [_plain(str(label)).removesuffix(".0") for _, label in examples]
    # Classes may be named 1 to 5. A number that is no name shows that all numbers count from 0.
    if any(key.isdecimal() and key not in numbers for key in keys):
        numbers = {name: at for name, at in numbers.items() if not name.isdecimal()}
    found = []
    for (item, label), key in zip(examples, keys, strict=True):
        is_number = key.isdecimal() and (int(key) < len(names) or not names)
        if label is None or not (key in numbers or is_number):
            known = f"; its classes are {', '.join(names):.200}" if names else "; give numbers"
            fault = (
                "no label" if label is None else f"the label {label!r}, which is no class{known}"
            )
            raise UsageError(f"the sample {str(item)!r:.80} has {fault}")
        found.append(numbers[key] if key in numbers else int(key))
    return found


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", " ")
