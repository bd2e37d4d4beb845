"""List the built-in delegates: the accelerators for `partition`."""

from argparse import ArgumentParser, Namespace

from tensorplan.cli.options import print_json


def configure(parser: ArgumentParser) -> None:
    """This command has no options of its own."""


def run(arguments: Namespace) -> int:
    from tensorplan.placement.catalog import delegate_names, find_delegate
    from tensorplan.report.delegates import delegates_document, delegates_page
    from tensorplan.report.terminal import show

    delegates = [find_delegate(name) for name in delegate_names()]
    if arguments.json:
        print_json(delegates_document(delegates))
    else:
        show(delegates_page(delegates))
    return 0
