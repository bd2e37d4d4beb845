"""Measure this machine, so that times become predictions."""

from argparse import ArgumentParser, Namespace

import tensorplan
from tensorplan.cli.options import print_result
from tensorplan.errors import UsageError
from tensorplan.limits import CALIBRATION_SECONDS

_OF_MACHINE = ("backend", "threads", "seconds")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write the profile here too")
    machine = parser.add_argument_group("this machine (the profile becomes its default)")
    machine.add_argument(
        "--backend", metavar="B", help="onnxruntime (the default), openvino, litert or llama.cpp"
    )
    machine.add_argument(
        "--threads",
        metavar="N",
        type=int,
        help="(default: the runtime's; all cores, or 1 in litert)",
    )
    machine.add_argument(
        "--seconds", metavar="S", type=float, help=f"to spend (default: {CALIBRATION_SECONDS[1]})"
    )
    table = parser.add_argument_group("a GPU")
    table.add_argument("--timings", metavar="F.csv", help="its kernels' times")
    table.add_argument("--device", metavar="D", help="its peaks: a name from `devices`, or a file")
    table.add_argument("--rows-of", metavar="NAME", help="its name in a table of several devices")


def run(arguments: Namespace) -> int:
    from tensorplan.api.calibrating import fit_profile
    from tensorplan.report.terminal import progress

    given = {key: entry for key in _OF_MACHINE if (entry := getattr(arguments, key)) is not None}
    if not arguments.timings:
        if arguments.device or arguments.rows_of:
            raise UsageError("--device and --rows-of go with --timings")
        with progress("Calibrating") as update:
            profile = tensorplan.calibrate(**given, output=arguments.output, progress=update)
    elif given or not (arguments.device and arguments.output):
        raise UsageError("--timings needs --device and -o, and takes no options of this machine")
    else:
        profile = fit_profile(
            arguments.timings, arguments.device, arguments.output, rows_of=arguments.rows_of
        )
    print_result(profile, arguments)
    return 0
