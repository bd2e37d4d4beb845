"""A model that `native` cannot take whole, as pieces for it and for the format's own runtime."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from weakref import finalize

from tensorplan.codegen.executable import CompiledModel
from tensorplan.codegen.frontend import refusals, simplified
from tensorplan.codegen.isa import processor
from tensorplan.engines.base import Executable, Handover, Tensors, Traced
from tensorplan.engines.chains import Chain
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.registry import own_backend
from tensorplan.engines.sessions import has_state, open_file
from tensorplan.errors import ShapeError
from tensorplan.formats.scratch import written
from tensorplan.inference.result import infer_quietly
from tensorplan.ir import Model, Node
from tensorplan.lowering.splitting.pieces import EnginePiece, multiplies, split_between_engines
from tensorplan.ops.sources import Constant

_UNCUT = "the model is not cut, as it has variables or is in TensorFlow's format"


class SplitModel(Chain):
    """`compile` makes the code for a piece. `path` holds the whole model."""

    def __init__(
        self,
        model: Model,
        path: Path,
        threads: int | None,
        compile: Callable[[Model], CompiledModel],
    ) -> None:
        self._pieces, self._backend = _pieces(model), own_backend(model)
        config = EngineConfig(threads=threads, takes_turns=bool(self._pieces[1:]))
        with ExitStack() as stack:

            def opened(piece: EnginePiece) -> Executable:
                if piece.model is model:
                    return stack.enter_context(closing(open_file(model, path, config)))
                if not piece.reasons:
                    return compile(piece.model)
                # Each session would start threads of its own, which only large kernels repay.
                is_heavy = multiplies(n for g in piece.model.graph.walk() for n in g.nodes)
                own = config if is_heavy else replace(config, threads=1)
                file = stack.enter_context(written(piece.model))
                return stack.enter_context(closing(open_file(piece.model, file, own)))

            self._runs = list(map(opened, self._pieces))
            finalize(self, stack.pop_all().close).atexit = False
        graphs = (piece.model.graph for piece in self._pieces)
        outputs = [value.name for value in model.graph.outputs]
        super().__init__(list(zip(graphs, self._runs, strict=True)), outputs)

    def handovers(self) -> list[Handover]:
        pairs = zip(self._pieces, self.piece_ns, strict=True)
        return [Handover(self._backend, p.reasons, ns or None) for p, ns in pairs if p.reasons]

    def profile(self, feeds: Tensors, runs: int) -> Iterator[Traced]:
        """A piece that is handed over counts as one kernel."""
        times, tensors = [], dict(feeds)
        for _ in range(runs + 1):
            self(feeds)
            times.append([*self.piece_ns])
        for piece, run, *own in zip(self._pieces, self._runs, *times, strict=True):
            given = {v.name: tensors[v.name] for v in piece.model.graph.inputs if v.name in tensors}
            if isinstance(run, CompiledModel):
                yield from traced(run, given, runs)
            else:
                yield Traced("", self._backend, min(own), origins=[n.name for n in piece.reasons])
            tensors.update(run(given))


def traced(compiled: CompiledModel, feeds: Tensors, runs: int) -> list[Traced]:
    times = compiled.profile(feeds, runs)
    return [Traced(s.origin.name if s.origin else "", s.kind, ns) for s, ns in times if ns]


def _pieces(model: Model) -> list[EnginePiece]:
    """A node that compiles in the whole model may not in a piece, so each piece is asked too."""
    isa = processor().isa
    try:
        simple = simplified(model)
        refused, inference = refusals(simple, isa), infer_quietly(simple)
    except ShapeError as error:  # of which the runtime may still make something
        return [_whole(model, {}, str(error))]
    if has_state(model) or model.dialect.name == "tensorflow":
        return [_whole(model, refused, _UNCUT)]
    while True:
        pieces, known = split_between_engines(inference, refused), len(refused)
        if not (ours := [piece for piece in pieces if not piece.reasons]):
            reasons = {node: why for piece in pieces for node, why in piece.reasons.items()}
            return [EnginePiece(model, {}, reasons or refused)]
        for piece in ours:
            found = {piece.originals[n]: why for n, why in refusals(piece.model, isa).items()}
            if found and found.keys() <= refused.keys():  # they make its weights
                found = dict.fromkeys(piece.originals.values(), next(iter(found.values())))
                if found.keys() <= refused.keys():
                    return [_whole(model, refused, next(iter(found.values())))]
            refused = found | refused
        if len(refused) == known:
            return pieces


def _whole(model: Model, refused: Mapping[Node, str], otherwise: str) -> EnginePiece:
    running = (node for node in model.graph.nodes if not isinstance(node.spec, Constant))
    return EnginePiece(model, {}, {node: refused.get(node, otherwise) for node in running})
