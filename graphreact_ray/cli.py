"""The `graphreact` command. Each subcommand is a thin call into the public API."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence

import graphreact_ray as api
from graphreact_ray.errors import ConfigError
from graphreact_ray.settings import is_override
from graphreact_ray.terminal import run_command, show, show_fields, show_metrics

Arguments = argparse.Namespace


def _demo(arguments: Arguments) -> None:
    api.demo(arguments.out, *arguments.settings)


def _prepare(arguments: Arguments) -> None:
    graph = api.prepare(arguments.source, arguments.out, *arguments.settings)
    show(f"Prepared {graph.folder}: {graph.manifest.nodes:,} nodes, {graph.manifest.edges:,} edges")


def _info(arguments: Arguments) -> None:
    facts = api.info(arguments.graph)
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        show_fields(facts)


def _run(arguments: Arguments) -> None:
    run = api.run(arguments.graph, arguments.out, *arguments.settings)
    show_metrics(run.metrics)
    show(f"Predictions are in {run.folder}/predictions")


def _train(arguments: Arguments) -> None:
    trained = api.train(arguments.graph, arguments.out, *arguments.settings)
    show(f"Kept step {trained.manifest.best_step}, with validation loss {trained.manifest.validation_loss:.3f}")
    show(f"Use it with llm.checkpoint={trained.folder}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="graphreact", description="Label the nodes of a graph with an LLM.")
    parser.add_argument("--version", action="version", version=api.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        action: Callable[[Arguments], None], summary: str, *inputs: str, out: str = "", settings: bool = True
    ) -> argparse.ArgumentParser:
        epilog = "Add key=value to change a setting, such as select.limit=100." if settings else None
        command = commands.add_parser(action.__name__[1:], help=summary, description=summary, epilog=epilog)
        command.set_defaults(action=action)
        for name in inputs:
            command.add_argument(name.rstrip(".").lower(), metavar=name.rstrip("."), nargs="+" if "." in name else None)
        if out:
            command.add_argument("--out", required=True, metavar=out)
        if settings:
            command.add_argument(
                "-c", "--config", action="append", default=[], metavar="FILE", help="YAML file or preset"
            )
        return command

    add(_demo, "label a small sample catalogue").add_argument("--out", default="graphreact-demo", metavar="FOLDER")
    add(_prepare, "read, check, embed, shard and index a source", "SOURCE", out="GRAPH")
    add(_info, "describe a prepared graph", "GRAPH", settings=False).add_argument("--json", action="store_true")
    add(_run, "label a graph; the same command again resumes", "GRAPH", out="RUN")
    add(_train, "train graph tokens on labelled graphs; the same command again resumes", "GRAPH...", out="CHECKPOINT")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    overrides = [word for word in words if is_override(word) and "." in word.split("=")[0]]
    arguments, rest = _parser().parse_known_args([word for word in words if word not in overrides])

    def command() -> None:
        if "config" in arguments:
            arguments.settings = [*arguments.config, *overrides, *filter(is_override, rest)]
        if strays := [word for word in (*rest, *overrides) if "config" not in arguments or not is_override(word)]:
            raise ConfigError(f"Unexpected argument {strays[0]}. Add --help to see what the command takes.")
        arguments.action(arguments)

    return run_command(command)


def job(command: str, presets: Sequence[str] = (), argv: Sequence[str] | None = None) -> int:
    """Run a command for a script in `jobs/`, which names its places as `graph=GRAPH out=FOLDER`."""
    words = [command, *(f"--config={preset}" for preset in presets)]
    given = list(sys.argv[1:] if argv is None else argv)
    words += [word.removeprefix("graph=") for word in given if word.startswith("graph=")]
    return main(
        words + [f"--{word}" if word.startswith("out=") else word for word in given if not word.startswith("graph=")]
    )
