"""The first step: gather annotations, from the plan's teacher or from an earlier run."""

from graphreact_ray.cascade import every_node, loop
from graphreact_ray.cascade.guide.writing import write_guide
from graphreact_ray.cascade.teachers.asking import Asker
from graphreact_ray.cascade.teachers.recording import recordings
from graphreact_ray.config.schema import CASCADE, EVERY_NODE
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import annotated_by
from graphreact_ray.run.instructions import record_instructions
from graphreact_ray.run.pending import merge_pending
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import Store
from graphreact_ray.student.learning import Learner

STRATEGIES = {CASCADE: loop, EVERY_NODE: every_node}  # Each module has `ask` and `trajectories`.


def gather_answers(session: Session, plan: Plan, learner: Learner) -> None:
    """Ask the plan's teacher for the answers that the run still lacks. Each answer is stored as it comes."""
    store = learner.store
    merge_pending(store.parts(), plan.nodes, learner.compute.workers)
    write_guide(session, plan, learner)
    if plan.policy:
        record_instructions(store, str(plan.teacher), plan.config)
    asker = Asker(plan.graph, plan.space, store.parts(), plan.nodes)
    STRATEGIES[store.manifest.strategy].ask(session, plan, learner, asker)
    session.done_asking(store.folder)


def gather_recorded(store: Store, plan: Plan) -> None:
    """Store the answers in the plan's evidence that the run does not hold yet. No LLM is asked."""
    asker = Asker(plan.graph, plan.space, store.parts(), plan.nodes)
    for recording in recordings(plan.evidence.answers):
        asker.ask(recording, recording.differs_from(asker.asked(annotated_by(recording.name))))
