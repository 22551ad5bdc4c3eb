"""`export`, which writes what a saved plan needs into a deployment file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from pyflink_panda.api import SESSION
from pyflink_panda.cli.arguments import one_line_errors
from pyflink_panda.core import units
from pyflink_panda.core.files import write_atomically
from pyflink_panda.core.text_enum import TextEnum


class Target(TextEnum):
    """The kinds of file that `export` writes."""

    FLINK_DEPLOYMENT = "flinkdeployment"
    COMPOSE = "compose"
    FLINK_CONFIG = "flink-config"


def export(
    plan: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A saved plan.")],
    to: Annotated[Target, typer.Option(case_sensitive=False, help="The kind of file to write.")],
    file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Your own such file, to start from.")
    ] = None,
    output: Annotated[Path | None, typer.Option(dir_okay=False, help="Write here, and do not print.")] = None,
    locked: Annotated[
        bool,
        typer.Option("--locked", help="Add the plan's settings, which a locked configuration must hold."),
    ] = False,
    autoscaler: Annotated[
        bool, typer.Option("--autoscaler", help="Add the vertices that Flink's autoscaler must leave alone.")
    ] = False,
) -> None:
    """Write the task managers that a saved plan needs, and the way the plan gets there, into a file.

    \b
    Example: pyflink-panda export plan.json --to flinkdeployment --file deployment.yaml
    """
    from pyflink_panda.cluster.deployments import compose, flink_config, flink_deployment
    from pyflink_panda.cluster.documents import EditableFile, read_text
    from pyflink_panda.planfile.needs import needs_of

    kind = dict(zip(Target, (flink_deployment, compose, flink_config), strict=True))[to]
    with one_line_errors():
        needs = needs_of(
            plan, (output or file or Path("new")).parent if to is Target.COMPOSE else Path(), locked
        )
        try:
            edited = EditableFile.of(read_text(file) if file else kind.TEMPLATE)
            kind.edit(edited.documents, replace(needs, is_autoscaled=autoscaler))
        except ValueError as error:
            raise ValueError(f"{file}: {error}" if file else error) from None
        if output:
            write_atomically(output, edited.text().encode())
        else:
            print(edited.text(), end="")
    managers, slots = (
        units.counted(needs.task_managers, "task manager"),
        units.counted(needs.size.slots, "slot"),
    )
    SESSION.terminal.say(f"the plan needs {managers} of {slots}")
    if "pyflink_panda" not in edited.text():
        SESSION.terminal.say(
            "the job takes the plan only if its script imports pyflink_panda, "
            "or is started by -pym pyflink_panda SCRIPT in place of -py SCRIPT"
        )
