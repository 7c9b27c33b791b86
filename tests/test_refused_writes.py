"""Every command that writes, against a real S3 server that refuses its uploads from some point on."""

import itertools
import random
from types import SimpleNamespace

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import StorageError
from graphreact_ray.storage import Folder
from tests.s3_server import counted_uploads, refusing
from tests.scripted import ScriptedActor
from tests.support import colour_source

pytestmark = pytest.mark.slow
NODES = 40
LABELS = {"n1": "red", "n2": "green", "n3": "blue"}
RECORDED = {"policy.teacher": "recorded", "evidence.answers": {f"n{node}": "red" for node in range(10)}}
# Each part is committed once, when it is whole, so a slow run uploads as many as a quick one.
DIRECT = {"policy.name": "direct", "calibration.nodes": 0, "policy.token_budget": 10**6, "run.commit_seconds": 999}
SWEEP = {"sweep.variants": {"none": {"policy.name": "cascade", "policy.budget": 0}}}


@pytest.fixture(scope="module")
def world(cluster, s3, tmp_path_factory):
    local = tmp_path_factory.mktemp("refused")
    sources = [colour_source(local / f"source-{count}", count) for count in (NODES, NODES + 5)]
    graph = gr.prepare(sources[0], local / "graph")
    run = gr.run(graph, local / "run", RECORDED)
    for source in sources:
        gr.prepare(source, local / "grown")
    numbers = itertools.count()

    def place(*copies):
        """A new folder on the server."""
        folder = Folder(s3(f"refused/{next(numbers)}"))
        for name in copies:
            folder.copy_folder(name, Folder(local / name))
        return folder

    return SimpleNamespace(source=sources[0], graph=graph, run=run, place=place)


def labels(run):
    run = gr.Run.open(run)
    said = run.annotations(["node_id", "label", "kind"]).to_pylist()
    return run.predictions().to_pylist(), sorted(said, key=str), run.metrics["accuracy"]


def learn(world, at):
    gr.learn(at / "run", LABELS)
    return labels(at / "run")


def review(world, at, **options):
    gr.review(at / "run", at / "review.csv", 5, **options)
    return at.read_bytes("review.csv"), (at / "run" / "reviews").names()


def prune(world, at):
    gr.prune(at / "grown", delete=True)
    return gr.Graph.open(at / "grown").manifest.nodes, [row["state"] for row in gr.prune(at / "grown")]


# For each: the folders that it needs on the server, and a call that returns its whole result.
COMMANDS = {
    "prepare": ((), lambda world, at: (gr.prepare(world.source, at).manifest.files, sorted((at / "shared").files()))),
    "run": ((), lambda world, at: labels(gr.run(world.graph, at, RECORDED))),
    "run with an LLM": ((), lambda world, at: labels(gr.run(world.graph, at, DIRECT, engine=ScriptedActor))),
    "run again": (["run"], lambda world, at: labels(gr.run(world.graph, at / "run", {"evidence.labels": LABELS}))),
    "learn": (["run"], learn),
    "review": (["run"], review),
    "audit": (["run"], lambda world, at: review(world, at, audit=True)),
    "export": ((), lambda world, at: (gr.export(world.run, at / "labels.csv"), at.read_bytes("labels.csv"))),
    "report": ((), lambda world, at: gr.report(world.run, at / "report.html") or at.size("report.html")),
    "student": ((), lambda world, at: gr.student(world.run, at).folder.digest("student.safetensors")),
    "predict": ((), lambda world, at: labels(gr.predict(world.run, world.graph, at))),
    "reclass": ((), lambda world, at: labels(gr.reclass(world.run, {"red": "rose"}, at))),
    "classes": ((), lambda world, at: gr.classes(world.graph, at / "classes.csv", "policy.budget=0", count=3)),
    "sweep": ((), lambda world, at: [row["accuracy"] for row in gr.sweep(world.graph, at, SWEEP)]),
    "prune": (["grown"], prune),
}


def points(uploads, name):
    """From the start, from a seeded point, between a student's two files, and for the very last upload alone."""
    halfway = [place for place, path in enumerate(uploads) if path.endswith("student.json")]
    return sorted({0, random.Random(name).randrange(len(uploads)), *halfway, len(uploads) - 1})


@pytest.mark.parametrize("name", COMMANDS)
def test_a_refusal_raises_and_the_same_command_then_gives_the_undisturbed_result(world, s3_log, name):
    copies, command = COMMANDS[name]
    at = world.place(*copies)
    s3_log.write_text("")
    undisturbed = command(world, at)
    uploads = counted_uploads(s3_log)
    for taken in points(uploads, name):
        at = world.place(*copies)
        with refusing(s3_log, after=taken), pytest.raises(StorageError, match="ACCESS_DENIED"):
            command(world, at)
        assert command(world, at) == undisturbed, f"refused from {uploads[taken]} on"


def test_a_student_that_was_half_replaced_is_not_used(world, s3_log, tmp_path):
    at = world.place()
    gr.student(gr.run(world.graph, tmp_path, "policy.budget=0", {"evidence.labels": LABELS}), at)
    with refusing(s3_log, after=1), pytest.raises(StorageError):
        gr.student(world.run, at)
    with pytest.raises(gr.GraphReActError, match="save it again"):
        gr.SavedStudent(at)


@pytest.mark.parametrize("command", [gr.demo, lambda at: gr.doctor(None, at, engine=ScriptedActor)])
def test_demo_and_doctor_report_a_refusal(world, s3_log, command):
    with refusing(s3_log), pytest.raises(StorageError, match="ACCESS_DENIED"):
        command(world.place())
