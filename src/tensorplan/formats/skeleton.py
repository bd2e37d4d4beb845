"""A model's bytes without its large tensors, which stay in the mapped file.

Each large payload is swapped for a short token before protobuf parses the model, and each token
for its payload after protobuf has serialized it.
"""

import re
import secrets
from bisect import bisect_left
from collections.abc import Container, Mapping
from typing import NamedTuple

from tensorplan.files import Chunk
from tensorplan.formats.wire import Field, MessageEditor, delimited, fields

LARGE_BYTES = 4096


class Layout(NamedTuple):
    """Where a format's messages keep tensors, by field number."""

    routes: Mapping[
        str, Mapping[int, str]
    ]  # as for `MessageEditor`, from the message type "model" on
    payloads: Container[int]  # a tensor's fields that hold elements
    raw: int  # the one among them that holds plain bytes


class Span(NamedTuple):
    field: int
    contents: memoryview


class Spans:
    """The payloads that tokens stand for."""

    def __init__(self, layout: Layout) -> None:
        self._routes, self._payloads, self._raw = layout
        self._mark = secrets.token_bytes(16)  # so that no file can forge a token
        self._spans: dict[bytes, Span] = {}

    def within(self, layout: Layout) -> "Spans":
        """The same payloads, for a message of another kind."""
        spans = Spans(layout)
        spans._mark, spans._spans = self._mark, self._spans
        return spans

    def token(self, span: Span) -> bytes:
        token = self._mark + len(self._spans).to_bytes(4)
        self._spans[token] = span
        return token

    def get(self, raw_data: bytes) -> Span | None:
        return self._spans.get(raw_data) if raw_data.startswith(self._mark) else None

    def cut(self, model: memoryview) -> bytes:
        editor = MessageEditor(
            self._routes, lambda field: field.end - field.start >= LARGE_BYTES, self._cut
        )
        return b"".join(editor.edit(model, "model"))

    def splice(self, skeleton: bytes) -> list[Chunk]:
        marks = [found.start() for found in re.finditer(re.escape(self._mark), skeleton)]

        def holds_token(field: Field) -> bool:
            return bisect_left(marks, field.start) < bisect_left(marks, field.end)

        return MessageEditor(self._routes, holds_token, self._splice).edit(
            memoryview(skeleton), "model"
        )

    def _cut(self, tensor: memoryview) -> list[Chunk]:
        payloads = [
            field for field in fields(tensor, 0, len(tensor)) if field.number in self._payloads
        ]
        if len(payloads) != 1:
            return [tensor]
        number, tag, start, end = payloads[0]
        token = self.token(Span(number, tensor[start:end]))
        return [tensor[:tag], *delimited(self._raw, [token]), tensor[end:]]

    def _splice(self, tensor: memoryview) -> list[Chunk]:
        _, tag, start, end = next(
            f for f in fields(tensor, 0, len(tensor)) if f.number == self._raw
        )
        span = self._spans[bytes(tensor[start:end])]
        return [tensor[:tag], *delimited(span.field, [span.contents]), tensor[end:]]
