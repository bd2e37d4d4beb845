"""`tflite-micro`, `ethos-u55` and `ethos-u85`: full-integer TFLite, in int8 or 16x8."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence

from tensorplan.arena.micro.sizer import MicroSizer, missing_kernels, ops_of
from tensorplan.arena.sizing import ChipBudget
from tensorplan.engines import tflite_micro
from tensorplan.engines.base import Tensors
from tensorplan.engines.compilers import CompileError, Compiler, UnavailableError
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import CheckError, command_line, install_hint, option
from tensorplan.formats.tflite.stored import StoredFile
from tensorplan.inference import Pins
from tensorplan.ir import Cloner, Model
from tensorplan.placement.catalog import find_delegate
from tensorplan.placement.firmware import Firmware, firmware_of
from tensorplan.quantization.integers.scheme import INT8
from tensorplan.quantization.integers.tflite_simulation import with_float_products
from tensorplan.quantization.schemes import Scheme
from tensorplan.targets.base import Confirmation, Finished, Replay, Target, TargetOptions
from tensorplan.targets.micro_kernels import EthosKernels, MicroKernels
from tensorplan.targets.micro_scheme import MicroScheme
from tensorplan.targets.tflite_models import check_integers, float_model
from tensorplan.targets.tflite_ports import Bare, bare
from tensorplan.tuning.activations import observer

_POINTER_BITS = 32


class Microcontroller(Target):
    usual_error = 0.05
    config = EngineConfig("litert")
    kernels: MicroKernels

    def __init__(self, name: str, options: TargetOptions) -> None:
        super().__init__(name, options)
        self.budget = ChipBudget(options.max_ram_bytes, options.max_flash_bytes)

    def prepared(self, model: Model, pins: Pins) -> Model:
        prepared = float_model(model, pins, is_static=True)
        check_integers(model, prepared, self.kernels)
        return prepared

    def schemes(self, model: Model, samples: Sequence[Tensors]) -> Sequence[Scheme]:
        """A budget that even 8 bits everywhere break is refused now, before the search."""
        room = None
        if self.budget.ram:
            footprint = MicroSizer.of(model, _POINTER_BITS).footprint
            room = self.budget.ram - (footprint.persistent_bytes or 0)
        scheme = MicroScheme(model, self.kernels, observer(samples), room)
        if any(self.budget):
            narrow = {layer: INT8 for layer in scheme.layers if not scheme.refusal(layer, INT8)}
            self._built(bare(scheme.quantized(narrow)).model)
        return [scheme]

    def as_run(self, model: Model) -> Model:
        return with_float_products(model)

    def finished(self, model: Model, replay: Replay) -> Finished:
        stripped = bare(model)
        built = self._built(stripped.model)
        confirmations = [*built.confirmations, self._replayed(built.model, stripped, replay)]
        return built._replace(confirmations=confirmations, ports=stripped.ports)

    @abstractmethod
    def _built(self, model: Model) -> Finished:
        """The file, planned to the budget. Raises CheckError if it cannot be."""

    def _check_budget(self, arena_bytes: int, flash_bytes: int) -> None:
        uses = zip(("RAM", "flash"), (arena_bytes, flash_bytes), self.budget, strict=True)
        over = [
            f"{used:,} bytes of {memory}, over the budget of {int(allowed):,}"
            for memory, used, allowed in uses
            if allowed and used > allowed
        ]
        if over:
            raise CheckError(f"the least that was reached is {', and '.join(over)}")

    def _replayed(self, model: Model, stripped: Bare, replay: Replay) -> Confirmation:
        """The build for this machine has wider pointers, so it gets the arena that those need."""
        if not (version := tflite_micro.installed_version()):
            finding = f"it is not installed; {install_hint(tflite_micro.EXTRA)}"
            return Confirmation(tflite_micro.TITLE, "skipped", finding)
        by = f"{tflite_micro.TITLE} {version}"
        if missing := missing_kernels(model):
            return Confirmation(by, "skipped", f"only the NPU has {', '.join(missing)}")
        file = StoredFile.encoding(model)
        arena = MicroSizer.of(file.model, tflite_micro.POINTER_BITS).footprint.arena_bytes
        contents = bytes(file.contents)

        def run(feeds: Tensors) -> Tensors:
            return stripped.unpacked(tflite_micro.run(contents, arena, stripped.packed(feeds)))

        found = replay(by, run)
        finding = f"{found.finding}, in an arena of {arena:,} bytes with 64-bit pointers"
        figures = {**found.figures, "arena_64_bit_bytes": arena}
        return Confirmation(by, found.status, finding, figures)


class TfliteMicro(Microcontroller):
    options_taken = ("max_ram_bytes", "max_flash_bytes")

    def __init__(self, name: str, options: TargetOptions) -> None:
        super().__init__(name, options)
        self.kernels = MicroKernels()

    def _built(self, model: Model) -> Finished:
        sizer = MicroSizer.of(model, _POINTER_BITS)
        plan = sizer.plan(self.budget)
        arena, flash = plan.footprint.arena_bytes, plan.footprint.flash_bytes or 0
        self._check_budget(arena, flash)
        others = sizer.with_other_kernels(plan.model).items()
        listing = ", ".join(f"{name} {footprint.arena_bytes:,}" for name, footprint in others)
        finding = f"it needs an arena of {arena:,} bytes on a 32-bit core, and {flash:,} of flash"
        figures = {"arena_bytes": arena, "flash_bytes": flash}
        notes = [
            f"The arena is for the reference kernels. With others: {listing}.",
            f"Register these ops: {', '.join(ops_of(plan.model))}.",
        ]
        if layers := sum(len(run.nodes) for run in plan.strips):
            notes.append(f"{layers} layers are computed in strips, to fit {option('max_ram')}.")
        planned = Confirmation("the memory plan", "passed", finding, figures)
        return Finished(plan.model, [planned], notes=notes)


class Ethos(Microcontroller):
    """The file is Vela's input. It has no offline plan, which Vela would keep and make wrong."""

    options_taken = ("chip", "max_ram_bytes", "max_flash_bytes")

    def __init__(self, name: str, options: TargetOptions) -> None:
        super().__init__(name, options)
        delegate = find_delegate(name)
        self.delegate = delegate.for_chip(options.chip) if options.chip else delegate
        self.kernels = EthosKernels(self.delegate)
        if any(self.budget):
            Compiler("vela")  # which raises now, as only Vela can tell whether a file fits

    def _built(self, model: Model) -> Finished:
        try:
            vela = Compiler("vela", self.delegate.chip)
        except UnavailableError as error:
            return Finished(model, [Confirmation("Vela", "skipped", str(error))])
        try:
            firmware = firmware_of(model, self.delegate.chip, (), self.budget.ram)
        except CompileError as error:
            return Finished(model, [Confirmation(vela.title, "failed", str(error))])
        arena, flash = firmware.arena_bytes, len(firmware.contents)
        self._check_budget(arena, flash)
        figures = {
            "arena_bytes": arena,
            "flash_bytes": flash,
            "cpu_ops": len(firmware.host_ops),
            "cycles": firmware.estimate.cycles,
        }
        finding = (
            f"{_placement(model, firmware)}, in an arena of {arena:,} bytes, "
            f"{flash:,} of flash and about {firmware.estimate.cycles:,} cycles"
        )
        notes = [f"Compile it with: {command_line(['vela', 'FILE', *firmware.flags])}"]
        if firmware.host_ops:
            reasons = vela.compile(Cloner().model(model)).refused.values()
            notes += (f"{reason}." for reason in dict.fromkeys(reasons))
        return Finished(model, [Confirmation(vela.title, "passed", finding, figures)], notes=notes)


def _placement(model: Model, firmware: Firmware) -> str:
    if not firmware.host_ops:
        return f"it puts all {len(model.graph.nodes):,} ops on the NPU"
    counts = Counter(firmware.host_ops).items()
    return f"it leaves {', '.join(f'{count} {op}' for op, count in counts)} on the CPU"
