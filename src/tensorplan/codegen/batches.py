"""Whether a batch may be run a few items at a time, which keeps its tensors in the cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial

from tensorplan.codegen.expressions import Apply, Index, Load, divides
from tensorplan.codegen.steps import Depthwise, Product, Program, Step
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import Dim, Expr
from tensorplan.ir.dims import symbols
from tensorplan.kernels.pool import call_helpers

_MOST_IDLING = 1.15  # of threads' time over their work, where slices do not go evenly among them


def slicing(batch: int, share: float, threads: int) -> tuple[int, bool]:
    """How many items to run at a time, if `share` of the batch fits in one core's cache; and
    whether each thread runs slices of its own, so that no tensor passes between cores."""
    count = max(int(share * batch), 1)
    count = -(-batch // (-(-batch // (count * threads)) * threads))
    if -(-batch // (count * threads)) * count * threads <= batch * _MOST_IDLING:
        return count, True
    return max(int(share * batch * threads), 1), False


def share_out(workers: Sequence[Callable[[int], None]], jobs: range) -> None:
    """The caller is the first worker, and helpers are the others. Each takes the next job left."""
    left = iter(listed := list(jobs))

    def work(worker: Callable[[int], None]) -> None:
        for job in left:
            worker(job)

    def help_as(worker: Callable[[int], None], done: Future[None]) -> None:
        if done.set_running_or_notify_cancel():
            try:
                work(worker)
                done.set_result(None)
            except Exception as error:  # which the caller raises
                done.set_exception(error)

    helpers = [Future[None]() for _ in workers[1:]]
    call_helpers([partial(help_as, *pair) for pair in zip(workers[1:], helpers, strict=True)])
    try:
        work(workers[0])
    finally:
        listed.clear()
        wait(started := [done for done in helpers if not done.cancel()])
    for done in started:
        done.result()


def batch_of(program: Program) -> str | None:
    """The open dim that leads all inputs and outputs, if no item's results depend on another's."""
    shapes = [port.shape for port in (*program.inputs, *program.outputs)]
    batch = shapes[0][0] if program.inputs and shapes[0] else None
    if not isinstance(batch, Expr):
        return None
    if not all(shape[:1] == (batch,) and _is_free(batch, *shape[1:]) for shape in shapes):
        return None
    is_apart = all(isinstance(s, Step) and _keeps_apart(s, batch) for s in program.body.items)
    return str(batch) if is_apart else None


def _is_free(batch: Dim, *dims: Dim) -> bool:
    return all(symbols(batch).isdisjoint(symbols(dim)) for dim in dims)


def _keeps_apart(step: Step, batch: Dim) -> bool:
    tensors = [step.stores.as_tensor(), *step.operands()]
    if isinstance(step, Product) and not _is_free(batch, step.steps, *step.runs):
        return False
    if isinstance(step, Depthwise) and not _is_free(batch, step.above, *step.image.shape[1:]):
        return False
    if _is_free(batch, *step.stores.shape) and not all(_is_free(batch, *x.shape) for x in tensors):
        return False
    return all(_stays_in_its_item(x, batch) for x in tensors)


def _stays_in_its_item(x: Tensor, batch: Dim) -> bool:
    """Each buffer that grows with the batch is read one item's share further on for each item.

    What is read for the first item lies in the first share, as a batch of 1 stays in bounds.
    """
    if is_batched := not _is_free(batch, *x.shape):
        x = x.reshaped(tuple(dim for dim in x.shape if dim != 1)) or x
        if not (divides(batch, x.shape[0]) and _is_free(batch, x.shape[0] // batch, *x.shape[1:])):
            return False
        x = x.split(0, batch, x.shape[0] // batch)
    else:
        x = x.with_axis(0)
    for part in x.parts:
        if isinstance(part, Index) and not _is_free(batch, part.offset, *part.strides):
            return False
        if isinstance(part, Load):
            grows, share = not _is_free(batch, part.buffer.size), part.index.strides[0]
            if grows and (part.shift or not is_batched or share * batch != part.buffer.size):
                return False
            if share and not grows:
                return False
    values = [x.expression, *(part.shift for part in x.parts if isinstance(part, Load))]
    values += [value for part in x.parts if isinstance(part, Apply) for value in part.operands]
    return not any(isinstance(value, Index) and value.strides[0] for value in values)
