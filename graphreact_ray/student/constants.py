"""The tuned constants of the prior, the students and the teachers' weights. A run stores them and resumes with them.

Each comment says what a number is for. The values were chosen on the graphs of docs/results.md. Limits on time and
memory, such as the sizes of samples, are beside the code that they limit.
"""

from pydantic import BaseModel, ConfigDict


class _Constants(BaseModel):
    model_config = ConfigDict(extra="ignore", frozen=True)


class PriorConstants(_Constants):
    centring: float = 0.6  # This share of a class's mean score is taken to be bias. The rest reflects its frequency.
    word_weight: float = 0.35  # Word matches weigh less than the cosine, since few texts hold a class's words.
    example_weight: float = 1.5  # The mean of the examples weighs this much, beside 1 for the name and the description.
    ridge: float = 0.3  # The penalty is this times the mean variance, so that it suits any embedder's scale.
    inverse_temperature: float = 3.0  # Scores are scaled to this standard deviation to make pseudo-labels.
    self_training_rounds: int = 4  # The rounds are few, since each also repeats the mistakes of the one before.
    discriminant_weight: float = 0.15  # This is small, so that clusters move a boundary but the names decide the class.
    # Self-training makes the prior overconfident, so the best class's median lead in log-odds is capped.
    max_median_margin: float = 1.8
    rarity_exponent: float = 0.25  # A rarely guessed class is more often wrong, but far less than in proportion.


class SmoothingConstants(_Constants):
    no_agreement: float = 0.05  # At or under this correlation, edges are no better than random ones.
    full_agreement: float = 0.3  # From this correlation on, neighbours get their full weight.
    hops: int = 6  # Each hop is a pass over every edge.
    max_weight: float = 0.7  # With more, a well linked node loses what tells it from its neighbours.


class StudentConstants(_Constants):
    # With this penalty on unit vectors, a lone answer moves its own node's prediction half of the way.
    ridge: float = 1.0
    # The prior's odds against a teacher that is as predictable as a guess from the class names. They are under 1, so
    # that a tie favours the teacher.
    prior_odds: float = 0.42
    described_odds: float = 2.0  # Descriptions add these log-odds to the prior, against a teacher that is not trusted.
    swayed_odds: float = 5.0  # They rise too, by this times the share of answers that the class bias decides.
    prior_share: float = 0.5  # A teacher's answers are learned as departures from this share of the prior.
    # With fewer answers a teacher never outweighs the prior, since their pattern may be chance.
    even_answers: float = 30.0
    exponent: float = 3.5  # This power undoes the flattening of a ridge regression's probabilities.
    floor: float = 0.5  # All classes share this much probability, so that a class with no answer stays possible.
    # Clusters are sought in this many principal components. With many more, any labelling looks like clusters.
    components: int = 24
    anchor: float = 1.5  # The weight of the mixture's log-probabilities against the clusters' log-likelihoods.
    cluster_rounds: int = 6  # More rounds of EM would drift away from the mixture that anchors the clusters.
    # The prior alone is underconfident, with the class names and more so with descriptions.
    prior_inverse_temperatures: tuple[float, float] = (1.1, 1.7)
    # A label's target is this instead of 1, so that it can overturn a confident mistake nearby.
    label_target: float = 1.6
    # Labels look like corrections if they agree with the student less than this times as often as its confidence
    # predicts.
    corrections_below: float = 0.4
    # Labels were chosen by class if the classes that they miss hold more than this share of the nodes.
    absent_classes_above: float = 0.25
    # For each correction, a person is assumed to have passed over this many correct nodes.
    correction_inertia: float = 6.0


class WeighingConstants(_Constants):
    """Constants for judging teachers. Evidence is measured in log-odds that a teacher knows better than the student."""

    # A teacher starts with these log-odds, so its answers stand. Nearer to 0, the run cannot tell who is right.
    presumed: float = 2.0
    proven: float = 5.5  # From these log-odds on, it gets the doubtful nodes, and the student follows it closely.
    # The share of the neighbours' correction that a weak teacher's answers confirm, and that true labels do.
    confirmed_shares: tuple[float, float] = (0.8, 1.1)
    tag_slopes: tuple[float, float] = (0.25, 0.6)  # The slope of tags on the prior, for the same two.
    stated_doubt: float = 9.0  # This is added for a teacher that says which of its answers are doubtful.
    swayed_slope: float = 70.0  # The evidence falls at this rate with the share of answers that the class bias decides.
    least_effect: float = 0.3  # Real answers go with the nodes' vectors at least this strongly, and noise not at all.
    verdict: float = 0.8  # Each of people's labels adds this if it sides with the teacher, and subtracts it if not.
    # An answer's weight against the student's probabilities, with no trust in its teacher and with full trust.
    answer_weights: tuple[float, float] = (0.05, 0.92)
    sure: float = 0.7  # Above this probability, a regression on the teacher's answers stands in for the teacher.
    # A class may be an umbrella for others if it takes more than this share of the prior's confidence from them. True
    # labels take up to 0.12.
    umbrella: float = 0.16
    clean: float = 0.9  # A class is no umbrella if its answers overlap this much with their leave-one-out predictions.
    # The log-odds that the teacher is right about a disputed class, before any person's label.
    umbrella_odds: float = -1.8


class DoubtConstants(_Constants):
    """Constants for judging people's labels."""

    fewest: int = 30  # Fewer labels cannot show each other to be wrong.
    floor: float = 0.02  # This is added to a regression's estimate of a probability, which is unreliable near 0.
    usual_errors: float = 0.05  # This error rate is assumed, as if it had been seen on `usual_labels` labels.
    usual_labels: float = 20.0
    # A reviewer whose error rate is under this range is not doubted. One whose rate is over it is taken to have sent
    # corrections.
    rates: tuple[float, float] = (0.03, 0.5)
    certain: float = 0.9  # A label that is this likely to be right is reported as certain.


class NetworkConstants(_Constants):
    fewest: int = 500  # With fewer annotations a network can do harm, and too few are held out to tell.
    stretch: float = 2.0  # With this many annotations, it pays to count the neighbours for more than the prior does.
    hidden: int = 256
    input_scale: float = 10.0  # This brings a unit vector's entries near the size that the initial weights suit.
    dropout: float = 0.4
    batch: int = 256
    epochs: int = 20
    learning_rate: float = 0.005


class OtherConstants(_Constants):
    """Constants for finding nodes that fit no class. Odds are in natural logarithms."""

    typical_odds: float = -1.5  # With these log-odds before any evidence, about a fifth of the nodes fit no class.
    # The log-odds rise by this for each standard deviation that a node lies further from every class name.
    unfamiliar_slope: float = 1.3
    odds_variance: float = 1.0  # This limits how far evidence may move `typical_odds`.
    slope_variance: float = 0.5  # This limits how far evidence may move `unfamiliar_slope`.
    # This limits how far a node's vector may move its log-odds. It is large, so that two or three labels can flip a
    # cluster.
    vector_variance: float = 32.0
    # The smoothed vector gets this share of that variance, since a missing class shows in the links as much as in the
    # words.
    smoothed_share: float = 0.7


class ExampleConstants(_Constants):
    """Constants for a class list that names example nodes, as a proposed list does."""

    weight: float = 3.0  # The examples' mean vector weighs this many times as much as the name's vector.
    # The neighbours' weight is capped at this. With more, a well linked node loses what tells such fine classes apart.
    smoothing: float = 0.5


class TagConstants(_Constants):
    """Constants for several labels a node. The weights are starting values, which annotations then move."""

    usual_tags: float = 1.5  # A node is expected to have this many tags.
    prior: float = 0.7  # The weight of the prior's log-probability.
    # The weight of the match between the node's own text and the tag's name, in standard deviations.
    names: float = 0.5
    size: float = 0.9  # The weight of the logarithm of how much commoner the tag is than the prior expects.
    # The weights of the regressions on the node's own vector and on its smoothed one.
    regressions: tuple[float, float] = (3.0, 5.0)
    pull: float = 2.0  # The penalty for leaving the starting weights. A few labelled nodes outweigh it.
    size_pseudo_count: float = 2.0


class CascadeConstants(_Constants):
    prior: PriorConstants = PriorConstants()
    smoothing: SmoothingConstants = SmoothingConstants()
    student: StudentConstants = StudentConstants()
    weighing: WeighingConstants = WeighingConstants()
    doubt: DoubtConstants = DoubtConstants()
    network: NetworkConstants = NetworkConstants()
    other: OtherConstants = OtherConstants()
    examples: ExampleConstants = ExampleConstants()
    tags: TagConstants = TagConstants()
