"""List the built-in devices."""

from argparse import ArgumentParser, Namespace

from tensorplan.cli.options import print_json


def configure(parser: ArgumentParser) -> None:
    """This command has no options of its own."""


def run(arguments: Namespace) -> int:
    from tensorplan.cost.catalog import device_names, find_device
    from tensorplan.report.devices import devices_document, devices_page
    from tensorplan.report.terminal import show

    devices = [find_device(name) for name in device_names()]
    if arguments.json:
        print_json(devices_document(devices))
    else:
        show(devices_page(devices))
    return 0
