"""Text, or a pair of texts, as token ids."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from tensorplan.errors import UsageError, needing
from tensorplan.ir import Array
from tensorplan.records import Record


@dataclass(frozen=True)
class TextProcessor:
    tokenizer: str = field(repr=False)  # the JSON of the `tokenizers` library
    max_length: int  # in tokens, past which text is cut
    cuts_left: bool = False
    pad_id: int = 0
    pads: bool = False  # to `max_length`, for a model that takes no other
    takes_pairs: bool = True
    prompt: str = ""  # that goes before each text
    lowers: bool = False
    ranks_pairs: bool = False  # the model is a reranker, so two texts alone are one pair

    kind: ClassVar[str] = "text"

    @classmethod
    def read(cls, record: Record) -> Self:
        if not 1 <= record.get("max_length", int) < 2**31:
            raise record.error("max_length", "a number of tokens")
        return cls(
            record.get("tokenizer", str),
            record.get("max_length", int),
            record.get("cuts_left", bool),
            int(record.count("pad_id", 0)),
            record.get("pads", bool),
            record.get("takes_pairs", bool),
            record.get("prompt", str),
            record.get("lowers", bool),
            record.get("ranks_pairs", bool, False),
        )

    def __call__(self, item: object) -> dict[str, Array]:
        first, *second = self._texts(item)
        texts = [self.prompt + first, *second]
        try:
            tokens = self._encoder.encode(*(map(str.lower, texts) if self.lowers else texts))
        except TypeError as error:
            raise UsageError(f"{item!r:.60} is not valid Unicode") from error
        ids, mask, types = np.array(
            [[tokens.ids], [tokens.attention_mask], [tokens.type_ids]], np.int64
        )
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}

    def _texts(self, item: object) -> list[str]:
        if isinstance(item, str):
            return [item]
        match item.tolist() if isinstance(item, np.ndarray) else item:
            case [str(first), str(second)] if self.takes_pairs:
                return [first, second]
        wanted = "a string or a pair of strings" if self.takes_pairs else "a string"
        raise UsageError(f"expected {wanted}, found {item!r:.60}")

    @cached_property
    def _encoder(self) -> Any:
        with needing("raw", "reading text"):
            from tokenizers import Tokenizer
        try:
            encoder = Tokenizer.from_str(self.tokenizer)
        except Exception as error:  # the library has no class of its own for errors
            raise UsageError(f"the stored tokenizer cannot be read: {error}") from error
        encoder.enable_truncation(self.max_length, direction="left" if self.cuts_left else "right")
        encoder.no_padding()
        if self.pads:
            encoder.enable_padding(length=self.max_length, pad_id=self.pad_id)
        return encoder
