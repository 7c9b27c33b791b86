"""The numbers that define the cascade. A run stores them, and resumes with its own.

Each comment says what a number is for. The values were chosen together, on a fifth of the nodes of five public graphs
(see docs/results.md), and have not been ablated one by one.
"""

from graphreact_ray.config.schema import Section


class NameConstants(Section):
    """For turning class names into vectors."""

    texts_counted: int = 5000  # enough to rank a graph's commonest words
    common_words: int = 50  # candidates for the words that are typical of the graph; each must be embedded
    context_words: int = 2  # of those, set beside a class name; few, so that the name still leads
    context_weight: float = 0.5  # that wording's weight, less than the name's own, since all classes share its words


class PriorConstants(Section):
    sample_nodes: int = 40_000  # the driver holds their vectors and texts
    sample_scores: int = 20_000_000  # nodes times classes, which shrinks the sample where classes are many
    text_chars: int = 600  # searched for a class's words; as much as a prompt shows by default
    centring: float = 0.6  # the share of a class's mean score that is taken for bias; the rest is its frequency
    word_weight: float = 0.35  # of shared words against the cosine; few texts hold a class's words
    ridge: float = 0.3  # times the mean variance, so that it suits any embedder's scale
    inverse_temperature: float = 3.0  # the spread of the scores from which pseudo-labels are made
    self_training_rounds: int = 4  # few, as each round also repeats the mistakes of the last
    class_pseudo_count: float = 3.0  # shrinks the mean of a class with few pseudo-labels towards the graph's
    discriminant_weight: float = 0.15  # small, so that clusters move a boundary but the names decide the class
    frequency_weight: float = 0.7  # of a class's log-frequency; under 1, since the frequencies are guesses too
    max_median_margin: float = 1.8  # self-training breeds confidence; this caps the best class's log-odds lead
    rarity_exponent: float = 0.25  # a rarely guessed class is more often wrong, but far from in proportion


class SmoothingConstants(Section):
    sample_nodes: int = 4000  # on which agreement along edges is measured
    sample_neighbours: int = 10  # of each, so that a hub costs no more than another node
    no_agreement: float = 0.05  # at or under this correlation, edges are no better than random ones
    full_agreement: float = 0.3  # from this correlation on, neighbours get their full weight
    hops: int = 6  # each is a pass over every edge
    max_weight: float = 0.9  # so a node keeps a tenth of its own vector, the usual teleport of APPNP


class NoiseConstants(Section):
    """For judging the teacher without labels."""

    name_similarity_scale: float = 10.0  # makes the few nearest names take most of a class's confusions
    em_steps: int = 100  # ample for three mixture weights
    fewest_to_debias: int = 8  # the mean of fewer answers says more about those nodes than about the model
    overconfidence: float = 1.5  # models are surer than they are right, so their confidence is raised to this power
    full_trust: float = 0.5  # agreement with an imperfect prior understates a teacher, so this much earns full weight
    mostly_right: float = 0.7  # of informed answers, the share that must name the class itself for full weight
    weight_exponent: int = 3  # steep, or the student learns a weak teacher's noise by heart
    chance: float = 0.08  # under this share of informed answers, the teacher or the prior knows nothing
    hopeful_right: float = 0.6  # the noise that is assumed while testing whether the prior is the one
    hopeful_near: float = 0.2
    folds: int = 3  # of that test's cross-validation; each is a whole fit
    most_to_judge: int = 3000  # answers used in that test


class StudentConstants(Section):
    l2_penalty: float = 0.3  # keeps the student at the prior where there are no answers
    scale_spread: float = 0.5  # the standard deviation allowed to the log of the prior's weight
    lbfgs_steps: int = 60  # bounds the time of each round's fit


class RoundConstants(Section):
    fewest_candidates: int = 40_000  # ranked by uncertainty in a round; the driver reads their vectors
    candidates_a_pick: int = 8  # so that a large round still has a choice
    growth: int = 8  # under a token budget, a round is at most this many times the nodes whose cost is known
    token_margin: float = 0.9  # of the tokens left that a round may plan to use, as costs vary


class CascadeConstants(Section):
    names: NameConstants = NameConstants()
    prior: PriorConstants = PriorConstants()
    smoothing: SmoothingConstants = SmoothingConstants()
    noise: NoiseConstants = NoiseConstants()
    student: StudentConstants = StudentConstants()
    rounds: RoundConstants = RoundConstants()
