"""A repository's model as transformers builds it, with its task's last steps, as ONNX."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from tensorplan.errors import ModelError, TensorplanError
from tensorplan.exporting.cache import MODEL_FILE, NO_PREPROCESSING_FILE, PREPROCESSING_FILE
from tensorplan.exporting.pooling import SentenceHead, activation
from tensorplan.exporting.processors import OwnProcessor
from tensorplan.exporting.programs import check_export, traced, write_onnx
from tensorplan.exporting.sentence_modules import optional_settings, read_modules
from tensorplan.files import read_text
from tensorplan.formats.pytorch.checkpoint import harmless
from tensorplan.preprocessing.stored import encoded

_OPEN_AXES = {"text": ("batch", "seq"), "image": ("batch", "", "height", "width")}
_KEPT_OUTPUTS = ("logits", "pred_boxes", "start_logits", "end_logits")


class _Task(nn.Module):  # type: ignore[misc]
    """Takes the inputs as a dict, and gives the task's outputs by name."""

    def __init__(self, model: Any, folder: Path) -> None:
        super().__init__()
        self.model, modules = model, read_modules(folder)
        self.head = SentenceHead(folder, modules) if modules else None
        is_scorer = type(model).__name__.endswith("ForSequenceClassification")
        self.score = (
            _score_activation(folder) if is_scorer and model.config.num_labels == 1 else None
        )

    def forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = self.model(**inputs)
        if self.head is not None:
            return {"embeddings": self.head(outputs[0], inputs["attention_mask"])}
        if self.score is not None:
            return {"scores": self.score(outputs.logits[:, 0])}
        tensors = {name: y for name, y in outputs.items() if isinstance(y, torch.Tensor)}
        if self.model.has_random_pooler:
            tensors.pop("pooler_output", None)
        return {name: tensors[name] for name in _KEPT_OUTPUTS if name in tensors} or tensors


def _score_activation(folder: Path) -> Any:
    """As CrossEncoder chooses it. For a regression, transformers' pipeline has none."""
    config = optional_settings(folder / "config.json")
    usual = "Identity" if config.get("problem_type", str, "") == "regression" else "Sigmoid"
    name = config.get("sbert_ce_default_activation_function", str, usual)
    name = config.table("sentence_transformers").get("activation_fn", str, name)
    newest = optional_settings(folder / "config_sentence_transformers.json")
    return activation(newest.get("activation_fn", str, name))


def export_repository(source: Path, folder: Path) -> None:
    model, missing = _loaded(source)
    task, processor = _Task(model, source).eval(), OwnProcessor(source, model.main_input_name)
    taken, examples = inspect.signature(model.forward).parameters, processor.examples()

    def batch(*items: Any) -> dict[str, Any]:
        arrays = processor.arrays(items).items()
        # An image is never padded here, so it needs no mask.
        return {k: torch.tensor(x) for k, x in arrays if k in taken and k != "pixel_mask"}

    short, middle, long = examples
    mixed = batch(middle, short, middle) if processor.kind == "text" else batch(*[middle] * 3)
    checks = [mixed, batch(short), batch(long)]
    names = _OPEN_AXES.get(processor.kind, ("batch", "samples", "frames"))
    axes = {
        name: {
            axis: names[axis]
            for axis in range(x.ndim)
            if len({each[name].shape[axis] for each in checks}) > 1
        }
        for name, x in mixed.items()
    }
    with torch.no_grad():
        expected = [task(inputs) for inputs in checks]
    dynamic = {name: dict.fromkeys(own, torch.export.Dim.DYNAMIC) for name, own in axes.items()}
    program = traced(task, (mixed,), (dynamic,))
    _require_weights(program, missing, model)
    write_onnx(program, folder / MODEL_FILE, axes, [*expected[0]])
    check_export(folder / MODEL_FILE, list(zip(checks, expected, strict=True)))
    try:
        (folder / PREPROCESSING_FILE).write_bytes(encoded(processor.preprocessing()))
    except TensorplanError as error:  # the model is still of use, on arrays
        (folder / NO_PREPROCESSING_FILE).write_text(str(error), encoding="utf-8")


def _require_weights(program: Any, missing: set[str], model: Any) -> None:
    """A checkpoint may lack what only training reads, such as wav2vec2's vector for masking."""
    signature = program.graph_signature
    names = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    read = (names[node.name] for node in program.graph.nodes if node.name in names and node.users)
    if lacking := sorted(missing.intersection(name.removeprefix("model.") for name in read)):
        cause = "; it needs the repository's own code, which is never run"
        raise ModelError(
            f"its weights lack {lacking[0]}, which {type(model).__name__} needs"
            + (cause if model.has_own_code else "")
        )


def _loaded(folder: Path) -> tuple[Any, set[str]]:
    """The model, built by transformers from safetensors alone, and the weights that it lacks."""
    stated = json.loads(read_text(folder / "config.json"))
    settings = harmless({k: x for k, x in stated.items() if k != "transformers_weights"})
    if (kind := settings["model_type"]) not in transformers.CONFIG_MAPPING:
        cause = "it needs the repository's own code, which is never run"
        raise ModelError(
            f"transformers {transformers.__version__} does not know the model type '{kind}'"
            + (f": {cause}" if "auto_map" in stated else "; upgrade it")
        )
    config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
    config.use_cache = False
    name = "AutoModel" if read_modules(folder) else next(iter(config.architectures or ()), "")
    model, report = getattr(transformers, name, transformers.AutoModel).from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        attn_implementation="eager",  # which needs no guard against NaN
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
    )
    is_base = model.base_model is model
    pooler = {key for key in report["missing_keys"] if is_base and key.startswith("pooler.")}
    model.has_random_pooler = bool(pooler)
    model.has_own_code = "auto_map" in stated
    return model, set(report["missing_keys"]) - pooler
