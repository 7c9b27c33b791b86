"""Deciding every default of a run, in one place: the backend, the model, the teacher, its groups, and the placement."""

from graphreact_ray.config.roles import Role
from graphreact_ray.config.schema import CASCADE, Config, LLMConfig, PolicyConfig
from graphreact_ray.execution.session import Session
from graphreact_ray.execution.sizing import resolve_on_cluster
from graphreact_ray.llm import backends
from graphreact_ray.models import check_access, is_encoder_decoder, model_identity
from graphreact_ray.pipeline.request import RunRequest, policy_of
from graphreact_ray.reasoning.code_digest import code_digest
from graphreact_ray.reasoning.policies import POLICIES, Policy, direct, graphreact
from graphreact_ray.run.migrations import stored_in
from graphreact_ray.run.placement import Placement
from graphreact_ray.run.plan import Inputs, Plan
from graphreact_ray.run.spec import ROLES, Digests, RunSpec
from graphreact_ray.run.starting import paid_teachers
from graphreact_ray.run.store import Store
from graphreact_ray.storage import Folder, fingerprint

_DEFAULT_GROUP_SIZE = 32
_CONTEXT_PER_MEMBER = 512  # Each member of a group gets this many tokens, so that no text is cut to fit.
# A command that asks no LLM keeps the run's stored values of these settings. Their defaults depend on the machine, and
# have no effect on such a command.
_LLM_KEYS = ["llm.model", *(key for key, role in ROLES.items() if role in (Role.SERVER, Role.MANNER))]


def plan_run(request: RunRequest, session: Session, folder: Folder | None = None) -> Plan:
    """Return the plan for a request on this session's machines. `folder` is the run's folder, and may hold a run."""
    stored = stored_in(folder)
    if policy_of(request.config.policy):
        spec = _spec_with_llm(request, session, _earlier_teacher(stored, request.config) if stored else None)
        kept = list(request.inputs.evidence.kept)
    else:
        spec = RunSpec(request.config, _digests(request.inputs, None))
        kept = [*request.inputs.evidence.kept, *_LLM_KEYS]
    if stored:
        spec = spec.with_values_of(stored.spec, kept)
    return Plan(**vars(request.inputs), spec=spec, policy=policy_of(spec.config.policy))


def _spec_with_llm(request: RunRequest, session: Session, earlier: Config | None) -> RunSpec:
    """Return the spec of a run that asks an LLM. `earlier` has a resumed teacher's settings, which beat any default."""
    inputs, is_custom = request.inputs, session.has_custom_engine
    in_driver = _fits_in_driver(inputs, session)
    # The runs of a sweep share their engines, so the first run's choice holds for all.
    warm = session.started if session.started and session.started.placement.in_driver == in_driver else None
    llm = warm.config.llm if warm else _engine_settings(request, session, earlier, in_driver)
    chats = _chats(llm, is_custom)
    policy = _with_teacher(request.config.policy, inputs, llm, earlier, is_custom, chats)
    lists_nodes = llm.backend == "openai" and not is_custom
    # Small local models write guides that do as much harm as good, so only an endpoint gets one by default.
    if policy.guide is None and (earlier.policy.guide if earlier else lists_nodes and policy.name == CASCADE):
        policy = policy.replace(guide=True)
    config = request.config.replace(llm=llm, policy=policy)
    followed = POLICIES[policy.followed]
    placement = Placement(in_driver=True) if in_driver else Placement.of(config, followed)
    return RunSpec(
        config,
        _digests(inputs, followed),
        warm.placement if warm else placement,
        chats=chats,
        lists_nodes=lists_nodes,
        checks_groups=request.config.policy.group is None,
        drafts_guide=bool(request.config.policy.guide) or _first_draft_pays(policy),
    )


def _earlier_teacher(store: Store, config: Config) -> Config | None:
    """Return the stored settings of the run's first teacher that matches this command, or None if none does."""
    model = config.llm.model and model_identity(config.llm.model)
    known = [spec.config for spec in paid_teachers(store).values() if model in (None, spec.config.llm.model)]
    if not known:
        return None
    began = next((each for each in known if each.policy.teacher == config.policy.teacher), known[0])
    is_same_policy = config.policy.teacher in (None, began.policy.teacher)
    group = began.policy.group if is_same_policy else None
    policy = PolicyConfig(teacher=began.policy.teacher, group=group, guide=began.policy.guide)
    return Config(llm=began.llm, policy=policy)


def _fits_in_driver(inputs: Inputs, session: Session) -> bool:
    """Whether to run without Ray.

    Starting Ray takes longer than the work, if the graph is small and its one engine only waits for replies.
    """
    config = session.config
    nodes = max(graph.manifest.nodes for graph in (inputs.graph, inputs.corpus or inputs.graph))
    has_one_engine = max(config.llm.min_replicas, config.llm.max_replicas or 1) == 1
    needs_ray = inputs.checkpoint or config.ray.dashboard
    return session.engine_only_waits and has_one_engine and nodes <= config.run.driver_nodes and not needs_ray


def _engine_settings(request: RunRequest, session: Session, earlier: Config | None, in_driver: bool) -> LLMConfig:
    llm = backends.resumed(session.config.llm, earlier.llm) if earlier else session.config.llm
    if in_driver:
        return backends.resolve(llm, 0, None, request.only_chooses)
    session.connect()
    llm = resolve_on_cluster(llm, request.inputs.checkpoint, request.only_chooses, not session.has_custom_engine)
    if llm.gpus and not session.has_custom_engine:
        check_access(str(llm.model))
    return llm


def _chats(llm: LLMConfig, is_custom: bool) -> bool:
    """Whether the model is a chat model, and not an encoder-decoder one."""
    if is_custom:  # A custom engine's model may not be on the Hugging Face hub, so it is not looked up.
        return llm.model != backends.CPU_TEACHER
    return llm.backend != "transformers" or not is_encoder_decoder(str(llm.model), llm.revision)


def _with_teacher(
    policy: PolicyConfig, inputs: Inputs, llm: LLMConfig, earlier: Config | None, is_custom: bool, chats: bool
) -> PolicyConfig:
    """Return the policy settings with `policy.teacher` and `policy.group` decided."""
    group = policy.group or (earlier and earlier.policy.group) or _default_group(inputs, llm, is_custom)
    if not inputs.space.can_be_read_in_groups or policy.samples > 1:
        group = 1
    if policy.name == CASCADE and not policy.teacher:
        only_chooses = inputs.checkpoint or (llm.backend == "transformers" and not (is_custom and chats))
        # A batch may take a day, so `glimpse` is used, which puts a node's evidence into its only question.
        usual = "direct" if only_chooses else "glimpse" if llm.batch and group == 1 else "graphreact"
        policy = policy.replace(teacher=earlier.policy.followed if earlier else usual)
    can_group = POLICIES.find(policy.followed, "policy.teacher") in (direct, graphreact)
    return policy.replace(group=group if can_group else 1)


def _first_draft_pays(policy: PolicyConfig) -> bool:
    """Whether describing the classes is worth it before anybody has corrected the teacher.

    It mostly helps the student, which has nothing to decide if every node is asked about. And where a cap alone limits
    the questions, the same tokens buy more as answers.
    """
    return isinstance(policy.budget, int) or not (policy.budget == "all" or policy.is_capped)


def _default_group(inputs: Inputs, llm: LLMConfig, is_custom: bool) -> int:
    """Return how many nodes the model reads at once by default.

    It is 1 with a checkpoint, or with a user's templates or engine, since those were made for questions about one node.
    It is also 1 on transformers, whose default models are too small to write a group's summary.
    """
    if is_custom or inputs.user_templates or inputs.checkpoint or llm.backend == "transformers":
        return 1
    return max(1, min(_DEFAULT_GROUP_SIZE, llm.context // _CONTEXT_PER_MEMBER))


def _digests(inputs: Inputs, policy: Policy | None) -> Digests:
    graph = inputs.graph.manifest
    has_own_classes = inputs.listed_classes != graph.classes or inputs.evidence.history.is_reclassed
    return Digests(
        graph=graph.fingerprint,
        embedder=graph.embedder_revision,
        ids=None if inputs.listed is None else fingerprint(inputs.listed.tolist()),
        classes=fingerprint(inputs.space.classes) if has_own_classes else None,
        code=code_digest(policy) if policy else None,
        checkpoint=inputs.checkpoint.manifest.fingerprint if inputs.checkpoint else None,
        corpus=inputs.corpus.manifest.fingerprint if inputs.corpus else None,
        templates={name: fingerprint(text) for name, text in inputs.user_templates.items()},
        **inputs.evidence.digests(inputs.space),
    )
