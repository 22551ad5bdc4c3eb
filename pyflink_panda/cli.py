"""The `pyflink-panda` command."""

import os
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from pyflink_panda import install, scope
from pyflink_panda.explain.lines import say
from pyflink_panda.options.table import OPTIONS

app = typer.Typer(
    help="Sets each PyFlink operator's parallelism before the job starts.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_JOB_COMMAND = {"allow_extra_args": True, "ignore_unknown_options": True, "allow_interspersed_args": False}
_FLAGS = "\b\nPANDA's flags, before or after the script:\n" + "\n".join(
    f"  {o.flag:<21}{o.help}" for o in OPTIONS
)

Script = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="The job's script, then its arguments.")
]
Corpus = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="Measurements, as `collect` writes them.")
]


class _Launch(BaseException):
    """Carries the job out of typer, which would otherwise rewrite its errors and its Ctrl-C."""


@app.command(context_settings=_JOB_COMMAND, epilog=_FLAGS)
def run(context: typer.Context, script: Script) -> None:
    """Tune and run a script's jobs, with no change to the script.

    Example: pyflink-panda run job.py --input events.txt --panda-rate 5k
    """
    scope.read_script("--auto-parallelism")
    raise _Launch(str(script), *context.args)


@app.command()
def collect(
    corpus: Annotated[Path, typer.Argument(dir_okay=False, help="The file to append to.")],
    queries: Annotated[
        int, typer.Option(min=1, help="Measure those of queries 0 to N-1 that it lacks.")
    ] = 200,
) -> None:
    """Measure random training queries on a local Flink, over a minute each. It can be stopped and resumed.

    Example: pyflink-panda collect corpus.jsonl --queries 20
    """
    from jax_model.corpus import steady_points
    from pyflink_panda.collect import collector

    failed = False
    with _one_line_errors():
        tasks = collector.tasks_lacking(corpus, range(queries))
        for done, (task, result) in enumerate(collector.collect(corpus, tasks), start=1):
            failed |= isinstance(result, str)
            outcome = (
                f"failed: {result}"
                if isinstance(result, str)
                else f"{len(steady_points([result]))} of {len(result.points)} settings were steady"
            )
            say(f"{done} of {len(tasks)}: query {task.query}{', again' * task.repeat}: {outcome}")
    raise typer.Exit(int(failed))


@app.command()
def train(
    corpus: Corpus, output: Annotated[Path, typer.Option(dir_okay=False, help="Where the weights go.")]
) -> None:
    """Train the network on a corpus, less its held-out queries.

    Example: pyflink-panda train benchmarks/starter-corpus.jsonl --output jax_model/weights.npz
    """
    from jax_model import training
    from jax_model.corpus import read_corpus
    from jax_model.weights import encode_weights
    from pyflink_panda.files import write_whole

    with _one_line_errors():
        if not output.parent.is_dir():
            raise ValueError(f"--output: the folder {str(output.parent)!r} does not exist")
        deployments = [deployment for deployment in read_corpus(corpus) if not deployment.held_out]
        write_whole(output, encode_weights(training.train(deployments)))
    say(f"trained on {len(deployments)} deployments")


@app.command()
def evaluate(corpus: Corpus) -> None:
    """Score the shipped network, and the analytical model alone, on a corpus's held-out queries.

    Example: pyflink-panda evaluate benchmarks/corpus.jsonl
    """
    from jax_model.analytical import AnalyticalModel
    from jax_model.corpus import read_corpus
    from jax_model.evaluation import q_errors
    from jax_model.learned import LearnedModel
    from jax_model.weights import read_weights

    with _one_line_errors():
        held_out = [deployment for deployment in read_corpus(corpus) if deployment.held_out]
        scores = {
            "analytical": q_errors(AnalyticalModel(), held_out),
            "network": q_errors(LearnedModel(read_weights()), held_out),
        }
        if not scores["network"]:
            raise ValueError(f"{corpus} has no steady measurement of a held-out query")
    print(f"{'model':<12}{'q-error of':<12}{'median':>8}{'p95':>8}{'points':>8}")
    for model, by_quantity in scores.items():
        for quantity, errors in by_quantity.items():
            print(f"{model:<12}{quantity:<12}{errors.median:>8.2f}{errors.p95:>8.2f}{errors.points:>8}")


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        say(f"error: {error}")
        raise typer.Exit(2) from None


def main() -> None:
    try:
        app(prog_name="pyflink-panda")
    except _Launch as launch:
        sys.argv[:] = launch.args
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    # Flink starts `python` from the PATH, even in loopback mode, and that one must have PyFlink.
    os.environ["PATH"] = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    )
    install()
    runpy.run_path(sys.argv[0], run_name="__main__")
