"""A repository's own processor, as one of ours that is checked to give the same arrays."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from tensorplan.errors import ModelError, needing
from tensorplan.exporting.cache import PREPROCESSING_FILE
from tensorplan.exporting.sentence_modules import optional_settings, read_modules
from tensorplan.ir import Array
from tensorplan.preprocessing.images import BILINEAR, ImageProcessor
from tensorplan.preprocessing.sounds import SoundProcessor
from tensorplan.preprocessing.stored import Preprocessing, Processor, encoded
from tensorplan.preprocessing.text import TextProcessor
from tensorplan.records import Record

_USUAL_POSITIONS = 512
_LEAST_WARPED_SIDE = 384  # from which ConvNeXt's processor does not crop
_SAME_WITHIN = 2e-3  # of the largest element
_TEXTS = ("Hi.", "The café's 2 naïve ROBOTS\tsaid:  你好 🙂", "a longer text, " * 300)


class OwnProcessor:
    """What transformers loads from a folder, for the kind of input that its files suggest."""

    def __init__(self, folder: Path, main_input: str | None = None) -> None:
        self._folder, self._config = folder, optional_settings(folder / "config.json")
        settings = optional_settings(folder / "preprocessor_config.json")
        if main_input is None and (keys := {*settings}):
            main_input = "input_values" if "sampling_rate" in keys else "pixel_values"
        safe = {"trust_remote_code": False, "local_files_only": True}
        if main_input in (None, "input_ids"):
            self.kind, self._own = (
                "text",
                transformers.AutoTokenizer.from_pretrained(folder, **safe),
            )
        elif main_input == "pixel_values":
            with needing("raw", "reading images"):
                import PIL  # noqa: F401
            self.kind = "image"
            self._own = transformers.AutoImageProcessor.from_pretrained(
                folder, backend="pil", **safe
            )
        else:
            self.kind = "sound"
            self._own = transformers.AutoFeatureExtractor.from_pretrained(folder, **safe)

    def examples(self) -> list[Any]:
        """Raw inputs of three sizes."""
        random = np.random.default_rng(0)
        if self.kind == "text":
            return [*_TEXTS]
        if self.kind == "image":
            sizes = (300, 451), (333, 200), (97, 97)
            return [random.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]
        lengths = (int(self._own.sampling_rate * seconds) for seconds in (0.5, 1.3, 2.1))
        return [random.normal(0, 0.1, length).astype(np.float32) for length in lengths]

    def arrays(self, items: Sequence[Any]) -> dict[str, Array]:
        """A batch, which is padded if it is text."""
        options: dict[str, Any] = {"return_tensors": "np"}
        if self.kind == "text":
            options |= {
                "padding": bool(items[1:]),
                "truncation": True,
                "max_length": self._max_length(),
            }
        elif self.kind == "sound":
            options["sampling_rate"] = self._own.sampling_rate
        return {name: np.asarray(x) for name, x in self._own([*items], **options).items()}

    def preprocessing(self) -> Preprocessing:
        ours = {"text": self._text, "image": self._image, "sound": self._sound}[self.kind]()
        pairs = [_TEXTS[:2], _TEXTS[1:]] if self.kind == "text" else []
        for item in (*self.examples(), *pairs):
            made = ours(item)
            for name, wanted in self.arrays([item]).items():
                if name in made and not _are_same(wanted, made[name]):
                    raise self._unsupported()
        names = self._config.table("id2label")
        labels = tuple(names.get(str(at), str, str(at)) for at in range(len([*names])))
        return Preprocessing(self._around(ours), labels if labels[1:] else ())

    def _unsupported(self) -> ModelError:
        return ModelError(f"its {type(self._own).__name__} does more than tensorplan can store")

    def _max_length(self) -> int:
        stated = optional_settings(self._folder / "sentence_bert_config.json")
        positions = self._config.get("max_position_embeddings", int, _USUAL_POSITIONS)
        if self._config.get("model_type", str, "").endswith(("roberta", "camembert", "mpnet")):
            positions -= 2  # they count from the padding's id
        return int(stated.get("max_seq_length", int, min(self._own.model_max_length, positions)))

    def _text(self) -> Processor:
        own = self._own
        if not hasattr(own, "backend_tokenizer"):
            raise self._unsupported()
        return TextProcessor(
            own.backend_tokenizer.to_str(),
            self._max_length(),
            cuts_left=own.truncation_side == "left",
            pad_id=own.pad_token_id or 0,
            ranks_pairs=self._is_reranker(),
        )

    def _is_reranker(self) -> bool:
        """A sequence classifier with one label; if it is a regression, one from CrossEncoder."""
        config = self._config
        architecture = next(iter(config.items("architectures", str)), "")
        labels = config.get("num_labels", int, len([*config.table("id2label")]))
        is_cross_encoder = any(key.startswith(("sbert_ce", "sentence_transf")) for key in config)
        return (
            architecture.endswith("ForSequenceClassification")
            and labels == 1
            and (is_cross_encoder or config.get("problem_type", str, "") != "regression")
        )

    def _around(self, ours: Processor) -> Processor:
        """With what sentence-transformers does to a text before its tokenizer."""
        if not (isinstance(ours, TextProcessor) and (modules := read_modules(self._folder))):
            return ours
        settings = optional_settings(self._folder / "config_sentence_transformers.json")
        prompt = settings.table("prompts").get(
            settings.get("default_prompt_name", str, ""), str, ""
        )
        pooling = optional_settings(self._folder / modules[0].path / "config.json")
        if prompt and not pooling.get("include_prompt", bool, True):
            raise ModelError("its pooling leaves out the prompt, which tensorplan cannot store")
        stated = optional_settings(self._folder / "sentence_bert_config.json")
        return replace(
            ours, takes_pairs=False, prompt=prompt, lowers=stated.get("do_lower_case", bool, False)
        )

    def _image(self) -> Processor:
        own = Record(self._own.to_dict())
        size, crop = (_sides(own.table(key)) for key in ("size", "crop_size"))
        size = size if own.get("do_resize", bool, False) else ()
        crop = crop if own.get("do_center_crop", bool, False) else ()
        if "crop_pct" in own and len(size) == 1:
            is_cropped = size[0] < _LEAST_WARPED_SIDE
            size, crop = (
                ((int(size[0] / own.number("crop_pct")),), size * 2)
                if is_cropped
                else (size * 2, ())
            )
        normalizes = own.get("do_normalize", bool, False)
        mean, std = (self._own.image_mean, self._own.image_std) if normalizes else (0, 1)
        return ImageProcessor(
            size,
            own.table("size").get("longest_edge", int, 0),
            crop,
            int(own.get("resample", int, BILINEAR)),
            own.number("rescale_factor") if own.get("do_rescale", bool, False) else 1,
            tuple(np.ravel(mean).tolist()),
            tuple(np.ravel(std).tolist()),
            "BGR" if own.get("do_flip_channel_order", bool, False) else "RGB",
        )

    def _sound(self) -> Processor:
        own, rate = self._own, self._own.sampling_rate
        if isinstance(own, transformers.WhisperFeatureExtractor):
            filters = tuple(own.mel_filters.ravel().tolist())
            sizes = own.n_fft, own.hop_length, own.nb_max_frames
            return SoundProcessor(rate, "whisper", False, *sizes, filters, own.feature_size)
        if isinstance(own, transformers.ASTFeatureExtractor):
            bank = transformers.audio_utils.mel_filter_bank(
                257, own.num_mel_bins, 20, rate // 2, rate, None, "kaldi", True
            )
            mean, std = (own.mean, 2 * own.std) if own.do_normalize else (0, 1)
            filters = tuple(bank.ravel().tolist())
            return SoundProcessor(
                rate,
                "kaldi",
                frames=own.max_length,
                filters=filters,
                bands=own.num_mel_bins,
                mean=mean,
                std=std,
            )
        if own.model_input_names[0] != "input_values":
            raise self._unsupported()
        return SoundProcessor(rate, normalizes=bool(getattr(own, "do_normalize", False)))


def _sides(size: Record) -> tuple[int, ...]:
    keys = ("height", "width") if "height" in size else ("shortest_edge",)
    return tuple(size.get(key, int) for key in keys if key in size)


def _are_same(wanted: Array, made: Array) -> bool:
    tolerance = _SAME_WITHIN * abs(wanted).max() if wanted.dtype.kind == "f" else 0
    return wanted.shape == made.shape and bool(abs(wanted - made).max() <= tolerance)


def export_processor(source: Path, folder: Path) -> None:
    (folder / PREPROCESSING_FILE).write_bytes(encoded(OwnProcessor(source).preprocessing()))
