"""The report of `compile`."""

from rich.console import Group

from tensorplan.codegen.export import Export
from tensorplan.evaluation.verdict import Verdict, verdict_fields
from tensorplan.report import text
from tensorplan.report.documents import Json, document
from tensorplan.report.terminal import facts, line, page
from tensorplan.report.verdict import verdict_lines


def compilation_document(origin: str, made: Export, verdict: Verdict) -> Json:
    return document(
        model=origin,
        cpu=made.target.cpu,
        instruction_set=made.target.isa.name,
        triple=made.target.triple,
        dims=made.dims,
        arena_bytes=made.arena_bytes,
        weight_bytes=made.weight_bytes,
        kernels=made.kernels,
        files=[*made.files],
        check=verdict_fields(verdict),
    )


def compilation_page(origin: str, made: Export, verdict: Verdict) -> Group:
    found = compilation_document(origin, made, verdict)
    arena = f"depends on {', '.join(found['dims'])}; model_measure gives it"
    rows = [
        ("For", f"{found['cpu']} ({found['instruction_set']}), {found['triple']}"),
        ("Kernels", f"{found['kernels']:,}"),
        ("Weights", text.size(found["weight_bytes"])),
        ("Arena", arena if found["dims"] else text.size(found["arena_bytes"])),
        ("Files", ", ".join(found["files"])),
        *verdict_lines(verdict),
        (
            "Try it",
            "there, with a compiler for that processor: cc example.c model.o -lm -o example",
        ),
    ]
    return page([line(found["model"], "bold"), facts(rows)])
