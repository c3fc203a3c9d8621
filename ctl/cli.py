"""The `pumice` command."""

import click

from agent.cli import agent
from ctl.commands.cleanup import cleanup
from ctl.commands.config import config
from ctl.commands.convert import convert
from ctl.commands.doctor import doctor
from ctl.commands.fleet import fleet
from ctl.commands.simulate import simulate
from ctl.commands.status import status
from ctl.commands.uninstall import uninstall
from ctl.commands.why import why


@click.group(
    commands=[agent, cleanup, config, convert, doctor, fleet, simulate, status, uninstall, why]
)
@click.version_option(package_name="pumice", prog_name="pumice")
def main() -> None:
    """Sell a Kubernetes node's idle CPU and memory to batch pods, and keep its services fast."""
