"""The numbers that define the prior, the students and the teachers' weights. A run resumes with its own.

Each comment says what a number is for. docs/results.md says how the values were chosen.
"""

from pydantic import BaseModel, ConfigDict


class _Constants(BaseModel):
    model_config = ConfigDict(extra="ignore", frozen=True)


class NameConstants(_Constants):
    """For turning class names into vectors."""

    texts_counted: int = 5000  # enough to rank a graph's commonest words
    common_words: int = 50  # candidates for the words that are typical of the graph; each must be embedded
    context_words: int = 2  # of those, set beside a class name; few, so that the name still leads
    context_weight: float = 0.5  # that wording's weight, less than the name's own, since all classes share its words


class PriorConstants(_Constants):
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


class SmoothingConstants(_Constants):
    sample_nodes: int = 4000  # on which agreement along edges is measured
    sample_neighbours: int = 10  # of each, so that a hub costs no more than another node
    no_agreement: float = 0.05  # at or under this correlation, edges are no better than random ones
    full_agreement: float = 0.3  # from this correlation on, neighbours get their full weight
    hops: int = 6  # each is a pass over every edge
    max_weight: float = 0.9  # so a node keeps a tenth of its own vector, the usual teleport of APPNP


class StudentConstants(_Constants):
    ridge: float = 1.0  # of a regression on unit vectors: a lone answer moves its own node half of the way
    prior_odds: float = 0.55  # against a teacher that is as predictable as the names' guess; a tie favours the teacher
    unswayed_odds: float = 0.3  # added to the log-odds of a teacher whose class bias decides none of its answers
    swayed_slope: float = 3.5  # and taken from them for the share that it does decide
    even_answers: float = 30.0  # with fewer, a teacher never outweighs the prior: their pattern may be chance
    sharpening: float = 1.3  # of each answer, which removing the bias flattens
    exponent: float = 2.0  # undoes the flattening of a ridge regression's probabilities
    floor: float = 0.5  # probability shared by all classes, so that a class with no answer stays possible
    components: int = 24  # in which clusters are sought; with many more, any labelling looks like clusters
    anchor: float = 1.5  # the weight of the mixture's log-probabilities against the clusters' log-likelihoods
    cluster_rounds: int = 6  # more would drift from the anchor
    prior_inverse_temperature: float = 1.2  # the prior alone is less sure than it is right
    label_ridge: float = 0.5  # lower than `ridge`, since a known label has no noise to average out
    label_inertia: float = 6.0  # typical nodes that count as needing no correction, so one label cannot turn a class
    label_target: float = 1.6  # in place of a probability of 1, so that a label can overturn a sure mistake nearby
    corrections_below: float = 0.4  # of the agreement that confidence foretells; under it, labels look like corrections
    absent_classes_above: float = 0.25  # of the nodes; labels that miss the classes of more were chosen by class
    correction_inertia: float = 6.0  # rightly labelled nodes that a person is taken to have passed for each correction


class WeighingConstants(_Constants):
    """For judging teachers. Evidence is in log-odds that a teacher knows better than the student."""

    confirmed: float = 0.72  # of the neighbours' correction; between weak teachers' share and true labels'
    confirmed_excess: float = 8.0  # over the number of answers; with few, any teacher confirms more
    confirmed_spread: float = 0.05  # from graph to graph, which no number of answers removes
    most_evidence: float = 4.0  # from edges, so that a few of people's labels can overturn it
    tag_slopes: tuple[float, float] = (0.25, 0.6)  # of tags on the prior: from a weak teacher's to true tags'
    informative: float = 0.2  # the correlation with being foretold from which a confidence is taken at its word
    usual_confidence: float = 0.8  # weak models reach this mean too
    confidence_slope: float = 25.0  # for a mean above that
    swayed_slope: float = 35.0  # against the share of answers that its class bias decides
    regular: float = 0.8  # the slope of answers on their predictions; true labels give 0.87 or more, and noise 0
    noise_slope: float = 25.0  # against a slope under that. Edges seem to confirm noise, since smoothing averages it
    sharp: tuple[float, float] = (0.2, 0.5)  # from misses that are as common among sure predictions, to far rarer
    verdict: float = 0.8  # for each of people's labels that sides with it, or against it
    settled: float = 2.0  # beyond these log-odds, either way, the run can tell who is right
    trusted: float = 0.92  # how often a good teacher is right where the student differs
    untrusted: float = 0.05  # and the weight of a poor one, whose answers the student has heard already
    least_weight: float = 0.1  # of a poor teacher's answers in the student's training, beside a good one's
    sure: float = 0.7  # an imitation of the teacher speaks for it from here on
    umbrella: float = 0.16  # of the prior's confidence for one class; true labels take up to 0.12
    clean: float = 0.9  # the overlap of a class's answers with their leave-one-out predictions, if it is no umbrella
    umbrella_odds: float = -1.8  # that the teacher is right about a disputed class, before any person's label


class DoubtConstants(_Constants):
    """For judging people's labels."""

    fewest: int = 30  # Fewer labels cannot show each other to be wrong.
    most_fitted: int = 5000  # nodes on which the witnesses' weights and the error rates are estimated
    floor: float = 0.02  # added to a regression's estimate of a probability, which is unsure near 0
    usual_errors: float = 0.05  # the rate that is assumed, with the strength of `usual_labels`
    usual_labels: float = 20.0
    rates: tuple[float, float] = (0.03, 0.5)  # Under these a reviewer is clean, and over them they sent corrections.
    certain: float = 0.9  # A label that is this likely to be right is shipped as certain.


class NetworkConstants(_Constants):
    fewest: int = 150  # annotations; with fewer it is no better, and too few are held out to tell
    least_trust: float = 0.5
    most_held_out: int = 2000
    hidden: int = 256
    input_scale: float = 10.0  # brings a unit vector's entries near the size that the starting weights suit
    dropout: float = 0.4
    batch: int = 256
    epochs: int = 20
    fewest_steps: int = 100
    most_steps: int = 2000  # about ten seconds of one core
    learning_rate: float = 0.005


class OtherConstants(_Constants):
    """For finding nodes that fit no class. Odds are in natural logarithms."""

    typical_odds: float = -1.5  # of a node before any evidence; about a fifth of the nodes then fit no class
    unfamiliar_slope: float = 1.3  # for each standard deviation that a node lies further from every class name
    odds_variance: float = 1.0  # how far evidence may move `typical_odds`
    slope_variance: float = 0.5  # and `unfamiliar_slope`
    vector_variance: float = 32.0  # and a node by its vector; large, so that two or three labels turn a cluster
    smoothed_share: float = 0.7  # of that variance; a missing class is a community as much as a vocabulary
    reluctant_share: float = 0.02  # a teacher that says so less often may be biased against the answer
    most_raise: float = 5.0  # of such a teacher's odds; flan-t5-large needs 2 to 5
    rate_pseudo_count: float = 2.0  # answers of a good teacher, which steady the estimates of this one's error rates


class ExampleConstants(_Constants):
    """For a class list that names example nodes, as a proposed one does."""

    weight: float = 3.0  # of their mean vector, against the name's
    smoothing: float = 0.5  # at most; with more, a well linked node loses what tells such fine classes apart


class TagConstants(_Constants):
    """For several labels a node. The weights are those before any annotation, which then move them."""

    usual_tags: float = 1.5  # of a node
    prior: float = 0.7  # on the prior's log-probability
    names: float = 0.5  # on the match of the node's own text with the tag's name, in standard deviations
    size: float = 0.9  # on the logarithm of how much commoner the tag is than the prior expects
    regressions: tuple[float, float] = (3.0, 5.0)  # on those from the node's own vector, and from its smoothed one
    pull: float = 2.0  # towards those weights; a few labelled nodes outweigh it
    size_pseudo_count: float = 2.0


class CascadeConstants(_Constants):
    names: NameConstants = NameConstants()
    prior: PriorConstants = PriorConstants()
    smoothing: SmoothingConstants = SmoothingConstants()
    student: StudentConstants = StudentConstants()
    weighing: WeighingConstants = WeighingConstants()
    doubt: DoubtConstants = DoubtConstants()
    network: NetworkConstants = NetworkConstants()
    other: OtherConstants = OtherConstants()
    examples: ExampleConstants = ExampleConstants()
    tags: TagConstants = TagConstants()
