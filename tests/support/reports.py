"""Any command's result as its page, or as the terminal shows it."""

from importlib import import_module

from rich.console import Console

from wattback.report import page, terminal

_COMMANDS = {"Advice": "advise", "Placement": "place"}  # the others are named as their results


def report_of(result):
    name = type(result).__name__
    command = _COMMANDS.get(name, name.lower())
    return import_module(f"wattback.report.commands.{command}").report(result)


def page_of(result):
    return page.render(report_of(result))


def printed(renderable, width=80):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(renderable, crop=False)
    return captured.get()


def screen_of(result):
    return printed(terminal.render(report_of(result)))
