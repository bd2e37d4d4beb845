"""An engine with its settings, as a tuned plan records them."""

from typing import NamedTuple

from tensorplan.records import Record

NARROW_FLOATS = ("bfloat16", "float16")


class Engine(NamedTuple):
    backend: str
    threads: int
    precision: str | None = None  # one of `NARROW_FLOATS`, in which OpenVINO runs float32
    disabled_optimizers: tuple[str, ...] = ()  # of ONNX Runtime, by its own names
    optimize: bool = True  # False runs LiteRT without XNNPACK

    @classmethod
    def read(cls, record: Record) -> "Engine":
        record.allow(cls._fields)
        threads, precision = record.get("threads", int), record.get("precision", str, "") or None
        if not 1 <= threads <= 4096:
            raise record.error("threads", "from 1 to 4096")
        if precision not in (None, *NARROW_FLOATS):
            raise record.error("precision", " or ".join(NARROW_FLOATS))
        return cls(
            record.get("backend", str),
            threads,
            precision,
            tuple(record.items("disabled_optimizers", str)),
            record.get("optimize", bool, True),
        )

    def __str__(self) -> str:
        """The engine and its settings, without the threads."""
        off = [*self.disabled_optimizers, *["XNNPACK"] * (not self.optimize)]
        return ", ".join(filter(None, [self.backend, self.precision, *(f"no {n}" for n in off)]))

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"disabled_optimizers": [*self.disabled_optimizers]}
