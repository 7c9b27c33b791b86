"""`review`: choose nodes, record the round, and write a table or a page for a person to fill in."""

import numpy as np

from graphreact_ray.audit.kinds import next_to_audit
from graphreact_ray.audit.promise import Terms
from graphreact_ray.audit.statistics.precision import LARGEST_AUDIT
from graphreact_ray.errors import ConfigError, InputError, command, counted, logger
from graphreact_ray.labels.annotations import AUDIT, REVIEW
from graphreact_ray.outputs import Output
from graphreact_ray.review.cards import release_if_learned, write_page, write_table
from graphreact_ray.review.choosing import Choice, choose
from graphreact_ray.run.rounds import SUSPECTS, next_round, read_rounds, write_round
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location


def review(
    run: Location,
    out: Location,
    count: int | None = None,
    audit: bool = False,
    seed: int | None = None,
    graph: Location | None = None,
    *,
    suspects: bool = False,
    precision: float | None = None,
    share: float | None = None,
    class_name: str | None = None,
    recall: float | None = None,
) -> int:
    """Write nodes for a person to label to a `.csv` or `.html` file, and return their number.

    By default the nodes are those that would teach the student most. With `suspects` they are those whose labels are
    disputed or look wrong, and with `audit` a random sample. An audit for a `precision` over a `share` of the nodes
    comes in small batches, and writes nothing once that promise is settled. An audit with a `class_name` can promise
    only a `recall` of that class. Give `graph` if it has moved.
    """
    if not (count is None or 0 < count <= LARGEST_AUDIT) or not 0 <= (seed or 0) < 2**63:
        raise ConfigError(f"Give a --count from 1 to {LARGEST_AUDIT:,}, and no negative --seed.")
    if audit and suspects:
        raise ConfigError("Give --audit or --suspects, not both. Suspects are best mended before an audit.")
    terms = Terms(precision, share, class_name, recall)
    terms.check_for_review(audit)
    opened = Run.open(run)
    opened.check_finished("it cannot be reviewed yet")
    output = Output.at(out, "review")
    if not output.has_ending(".csv", ".html", ".htm"):
        raise ConfigError(f"Cannot tell a format from {output.name}. End the name with .csv or .html.")
    is_table = output.has_ending(".csv")
    labelled = opened.graph(graph)
    store = opened.store
    people = store.people()
    if is_table and not output.is_free:
        release_if_learned(output, opened, people, labelled)
    output.check()

    if not audit:
        draw, choice = None, choose(store, labelled, people, count, seed, suspects)
    elif drawn := next_to_audit(opened, labelled, terms, count, seed):
        draw, nodes = drawn
        choice = Choice(nodes, np.zeros((len(nodes), len(opened.space))))
    else:
        return 0
    if not len(choice.nodes):
        cause = "Each has a person's label, or has been drawn for an audit."
        if suspects:
            cause = "No reviewers disagree, and no label looks wrong."
            cause += "" if count else " To see the least certain labels anyway, add --count 25."
        raise InputError(f"{opened.folder} has no node left to review. {cause}")
    if len(choice.nodes) < (count or 0):
        logger.info(f"The run has only {counted(len(choice.nodes), 'node')} left to review")

    kind = AUDIT if audit else SUSPECTS if suspects else REVIEW
    review_round = next_round(
        read_rounds(store), people, kind, output.name.rsplit(".", 1)[0], draw.seed if draw else None
    )
    review_round.nodes = list(dict.fromkeys([*review_round.nodes, *choice.nodes.tolist()]))
    if not is_table:
        review_round.twins = sorted({*review_round.twins, *(twin for twins in choice.twins.values() for twin in twins)})
    # The round is recorded first, so that nobody labels nodes which the run does not know that it offered.
    write_round(store, review_round)
    if is_table:
        write_table(output, review_round, choice, people, labelled)
        how = "Fill in the column `label`. Write (none) if no category fits, and (cannot judge) if you cannot tell."
        if separator := opened.space.tag_separator:
            how += f" Join several labels with {separator}."
        logger.info(f"{how}\nThen: {command('learn', opened.folder, output, '--by', 'NAME')}")
    else:
        write_page(output, review_round, choice, people, labelled, opened)
        saved = f"{review_round.name}.csv"
        how = f"Open it in a browser. It says what to do, and saves {saved}."
        logger.info(f"{how}\nThen, in the folder of that file: {command('learn', opened.folder, saved)}")
    return len(choice.nodes)
