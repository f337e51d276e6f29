"""The command line. It parses, calls the library and prints, and imports PyTorch only to work."""

import atexit
import gc
import io
import signal
import sys

import typer

from privatizer.cli import commands
from privatizer.cli.bounds import bounds
from privatizer.cli.export import export
from privatizer.cli.frontier import frontier
from privatizer.cli.reproduce import reproduce
from privatizer.errors import PrivatizerError

app = typer.Typer(
    help="Keep what a service needs, remove what it must not learn, and prove what can still leak.",
    epilog="Exit: 0 certified or unbroken, 1 leaks, 2 bad input, 3 inconclusive or useless.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (commands.demo, commands.fit, commands.apply, commands.predict, commands.audit):
    app.command()(command)
app.command()(export)
app.command()(frontier)
app.command()(bounds)
app.command()(reproduce)


def main() -> None:
    # Full collections over the libraries' objects, at import and at exit, would cost a second.
    gc.set_threshold(5000, 10, 100)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack λ, or a class's letters
        sys.stdout.reconfigure(encoding="utf-8")
    # Leaving by an exception removes any half-written output.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="privatizer")
    except (PrivatizerError, OSError, MemoryError) as error:
        from privatizer.data.writers import plain

        print(f"error: {plain(str(error) or 'Out of memory.')}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 2))
