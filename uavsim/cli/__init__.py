"""The command line. Each command wraps a public function, which is imported only when the command runs."""

from typing import Any
lazy from traceback import format_exception

import click

from uavsim import __version__
from uavsim.cli import models, running, solving, studies, training
from uavsim.errors import ControllerError, InputError, SolverError, reject_system_exit


def _print_controller_error(error: ControllerError) -> None:
    """Print the traceback from the controller's own frame, the error, and the directory of the incomplete result."""
    if cause := error.__cause__:
        click.echo("".join(format_exception(cause)), err=True, nl=False)
    click.echo(f"Error: {error}", err=True)
    if error.result and (directory := error.result.directory):
        click.echo(f"The run is incomplete. Its tables up to that time are in {directory}", err=True)


class _ErrorReportingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with reject_system_exit():
                return super().invoke(ctx)
        except InputError as error:
            for item in error.list_errors():
                click.echo(f"Error: {item.format_message()}", err=True)
            ctx.exit(2)
        except ControllerError as error:
            _print_controller_error(error)
            ctx.exit(1)
        except SolverError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(
    cls=_ErrorReportingGroup,
    commands=[*running.COMMANDS, *studies.COMMANDS, *solving.COMMANDS, *models.COMMANDS, training.train],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="uavsim")
def main() -> None:
    """Simulate UAV swarms that run neural networks together.

    Start with: uavsim run fire_15uav
    """
