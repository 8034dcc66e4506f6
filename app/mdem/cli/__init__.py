"""The `mdem` command. Its modules import their heavy dependencies only when they run, so that `--help` is quick."""

import sys
import warnings
from collections.abc import Callable
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from mdem.errors import MdemError


def build_app() -> typer.Typer:
    # Imported here, so that each name in this package stays that of a module.
    from mdem.cli import predict, review, serve, survey

    # Plain help, since importing Rich would double the time that it takes.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    commands: list[Callable[..., None]] = [serve.serve, predict.predict, survey.survey, review.review]
    # The training commands arrive this way, so that `mdem` never imports `mdem_train`.
    commands += [entry.load() for entry in entry_points(group="mdem.commands")]
    for command in commands:
        app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)
    return app


def main() -> None:
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Broken EXIF and large frames are dealt with in `imaging`.
    try:
        build_app()()
    except MdemError as error:
        typer.secho(f"Error: {error.detail}", fg="red", err=True)
        sys.exit(1)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"mdem {version('mdem')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Tells whether pavement is damaged, how, and where in the photo."""
