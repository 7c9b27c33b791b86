"""The `graphreact` command. Each subcommand calls the public function of its name, and shows the result."""

import argparse
import json
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import graphreact_ray as api
from graphreact_ray.cli.terminal import run_command, show_result
from graphreact_ray.config.keys import FIELDS
from graphreact_ray.config.loading import is_override
from graphreact_ray.config.reference import main_settings
from graphreact_ray.errors import ConfigError

_NO_SETTINGS = ("explain", "learn")  # An id or a file's name may look like a setting.
_NO_IMPORT = ("demo", "prepare", "info", "classes", "review", "prune", "train")
_SETTINGS = "Add key=value to change a setting, such as select.limit=100. docs/settings.md has them all."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="graphreact", description="Label the nodes of a graph with an LLM.")
    parser.add_argument("--version", action="version", version=api.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    main_help = f"{_SETTINGS}\n\n{main_settings()}"

    def add(usage: str, purpose: str, out: str = "", epilog: str | None = None) -> Callable[..., Any]:
        """Inputs follow the name in `usage`. A command with an `epilog` takes settings. Returns a way to add flags."""
        name, *inputs = usage.split()
        formatter = argparse.RawDescriptionHelpFormatter
        command = commands.add_parser(name, help=purpose, description=purpose, epilog=epilog, formatter_class=formatter)
        command.set_defaults(inputs=[word.strip(".[]") for word in inputs] + ["out"] * bool(out))
        for word in inputs:
            command.add_argument(word.strip(".[]"), nargs={".": "+", "]": "?"}.get(word[-1]))
        if out:
            command.add_argument("--out", metavar=out, required=name not in ("demo", "doctor"))
        if epilog and name not in _NO_SETTINGS:
            command.add_argument("-c", "--config", action="append", default=[], metavar="FILE", help="YAML or a preset")
        if name not in _NO_IMPORT:
            command.add_argument("--import", action="append", metavar="FILE.py", help="your policy, teacher or student")
        if inputs and inputs[0].startswith("RUN") and name != "predict":
            command.add_argument("--graph", help="the run's graph, if it has moved")
        return command.add_argument

    add("demo", "label a small sample catalogue", "FOLDER", _SETTINGS)
    add("prepare SOURCE", "read, check, embed, shard and index a source", "GRAPH", _SETTINGS)
    add("info GRAPH|RUN", "describe a prepared graph, or a run")("--json", action="store_true")
    flag = add("classes GRAPH", "propose a list of classes, with the LLM", "FILE.csv", _SETTINGS)
    flag("--count", type=int, metavar="N", help="how many; by default up to 24")
    add("estimate GRAPH", "tokens, time and money for a run", epilog=main_help)("--json", action="store_true")
    flag = add("run GRAPH", "label a graph; a later command keeps its settings, and resumes", "RUN", main_help)
    flag("--prepare", metavar="SOURCE", help="prepare GRAPH from this source first, if it is not there")
    flag = add("explain RUN NODE_ID", "show how a node got its label")
    flag("--prompt", action="store_true", help="also show what the LLM was asked")
    add("report RUN...", "write an HTML page about one or more runs", "FILE.html")
    flag = add("review RUN", "choose nodes for a person to label", "FILE.csv|FILE.html")
    flag("--count", type=int, metavar="N", help="how many; 25, or 300 for an audit")
    flag("--audit", action="store_true", help="a random sample, to measure accuracy")
    flag("--seed", type=int, help="start a fresh audit; by default the last one goes on")
    flag("--precision", type=float, metavar="P", help="audit in small batches, until a promise of P is settled")
    flag("--share", type=float, metavar="S", help="of the nodes that this promise is wanted for; 0.9")
    flag("--class", dest="class_name", metavar="NAME", help="audit one class, for a promise of its recall")
    flag("--recall", type=float, metavar="R", help="size that audit for a promise of R")
    flag("--suspects", action="store_true", help="reviewers' conflicts, and labels that look wrong")
    reading = "Add source.encoding=NAME, or another setting for reading files, if a message asks for it."
    flag = add("learn RUN FILE...", "take people's labels, and improve the others with no LLM", epilog=reading)
    flag("--by", metavar="NAME", help="who labelled the rows that do not say; by default the file's name")
    flag = add("export RUN", "write the predictions as one CSV or Parquet file", "FILE")
    flag("--precision", type=float, metavar="P", help="mark the labels that an audit can promise at P")
    flag("--class", dest="class_name", metavar="NAME", help="with --recall")
    flag(
        "--recall", type=float, metavar="R", help="mark a set of nodes that an audit can promise to hold R of the class"
    )
    flag("--title", action="store_true", help="add a column with each node's title")
    flag("--partial", action="store_true", help="export a run that is unfinished")
    add("reclass RUN CHANGES", "rename, merge, split, add or drop classes, with no LLM", "NEW_RUN", reading)
    add("student RUN", "save a run's classifier, to label texts from Python", "FOLDER")
    flag = add("predict RUN GRAPH", "label a grown graph with what a run learned, and no LLM", "NEW_RUN", _SETTINGS)
    flag("--old-graph", metavar="GRAPH", help="the graph that RUN labelled, if it has moved")
    flag = add("prune GRAPH", "list a graph's versions, and the runs that need each")
    flag("--delete", action="store_true", help="delete the versions that are unused")
    flag("--keep", action="append", default=[], metavar="RUN", help="a run that has moved")
    flag("--force", action="store_true", help="count missing, untracked and unfinished ones as unused")
    add("sweep GRAPH...", "run ablations over seeds; the same command again resumes", "FOLDER", _SETTINGS)
    purpose = "tune a small model on a run's answers or a graph's labels; the same command resumes"
    add("train RUN|GRAPH...", purpose, "CHECKPOINT", _SETTINGS)
    add("doctor [GRAPH]", "try the storage, the model and one engine, as a job would use them", "RUN", _SETTINGS)
    commands.choices["demo"].set_defaults(out="graphreact-demo")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    dotted = [word for word in words if re.match(r"\w[\w-]*\.[\w.-]*=", word) and words[0] not in _NO_SETTINGS]
    arguments, rest = _parser().parse_known_args([word for word in words if word not in dotted])
    return run_command(lambda: _call(vars(arguments), [*dotted, *rest]))


def _call(options: dict[str, Any], rest: list[str]) -> None:
    for word in (word for word in rest if "config" not in options or not is_override(word)):
        name = word.lstrip("-").partition("=")[0].replace("-", "_")
        meant = [f"{key}=VALUE" for key in FIELDS if "config" in options and name in (key, key.partition(".")[2])]
        hint = f"A setting has no dashes: write {' or '.join(meant)}. " if meant else ""
        raise ConfigError(f"Unexpected argument {word}. {hint}Add --help to see what the command takes.")
    for file in options.pop("import", None) or ():
        _import(file)
    command = options.pop("command")
    inputs = [options.pop(name) for name in options.pop("inputs")]
    settings = [*options.pop("config", []), *rest]
    as_json = options.pop("json", False)
    if source := options.pop("prepare", None):
        from graphreact_ray.commands.doctor import prepare_for_run

        prepare_for_run(source, inputs[0], inputs[1], *settings)
    result = getattr(api, command)(*inputs, *settings, **options)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show_result(command, result, inputs)


def _import(file: str) -> None:
    """The only code of the user's that a command runs, and only because they name it here."""
    try:
        runpy.run_path(file, run_name="graphreact_import")
    except Exception as error:
        lines = [f", line {at.lineno}" for at in traceback.extract_tb(error.__traceback__) if at.filename == file]
        raise ConfigError(f"Cannot import {file}{''.join(lines[-1:])}: {error}. Correct it, or --import.") from None


def job(
    command: str, defaults: Sequence[str] = (), graphs: Sequence[str] = (), argv: Sequence[str] | None = None
) -> int:
    """Run a command for a script in `jobs/`, which names its places as `graph=GRAPH out=FOLDER`."""
    given = list(sys.argv[1:] if argv is None else argv)
    named = [word.removeprefix("graph=") for word in given if word.startswith("graph=")]
    rest = [f"--{word}" if word.startswith("out=") else word for word in given if not word.startswith("graph=")]
    return main([command, *(named or graphs), *defaults, *rest])
