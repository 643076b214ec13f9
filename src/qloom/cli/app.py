"""The application and its list of commands."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from qloom.cli.commands.draw import draw
from qloom.cli.commands.evaluate import evaluate
from qloom.cli.commands.export import export
from qloom.cli.commands.inspect import inspect
from qloom.cli.commands.predict import predict
from qloom.cli.commands.report import report
from qloom.cli.commands.studies import compare, cross_validate, reproduce, sweep, trainability
from qloom.cli.commands.train import train
from qloom.cli.errors import print_messages
from qloom.cli.option_groups import expand_groups
from qloom.version import __version__

_COMMANDS = (
    *(train, evaluate, predict, inspect, export, draw, report),
    *(cross_validate, compare, sweep, reproduce, trainability),
)
# Parameters that lower layers name differently from the option that sets them.
_ALIASES = {"x": "source", "limits": "max_job_seconds", "feature_map": "circuit"}


class Command(TyperCommand):
    """A command whose options have the names of the library parameters that they set."""

    def invoke(self, ctx: Any) -> Any:
        flags = {
            str(param.name): param.opts[0] if isinstance(param, TyperOption) else str(param.metavar)
            for param in self.params
        }
        flags |= {alias: flags[name] for alias, name in _ALIASES.items() if name in flags}
        with print_messages(flags):
            return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (param for param in self.params if isinstance(param, TyperArgument))
        return [
            *(f"{a.metavar}" if a.required else f"[{a.metavar}]" for a in arguments),
            "[OPTIONS]",
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the arguments, then the options of each panel under its heading."""
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, TyperArgument):
                sections["Arguments"].append((str(param.metavar), param.help or ""))
            elif isinstance(param, TyperOption) and (record := param.get_help_record(ctx)):
                sections.setdefault(param.rich_help_panel or "Options", []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in _COMMANDS:
    # Typer would truncate the summary, where it wraps an explicit one.
    summary = str(command.__doc__).partition("\n")[0]
    app.command(cls=Command, short_help=summary, no_args_is_help=True)(expand_groups(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"qloom {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train and use multiclass quantum classifiers. To start: qloom train digits"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments` (default: `sys.argv`) and exit with its status."""
    app(arguments, prog_name="qloom")
