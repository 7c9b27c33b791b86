"""Deciding who wrote each row of a returned table, and whether it is newer than that reviewer's earlier answer."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from graphreact_ray.errors import InputError, logger
from graphreact_ray.labels.annotations import CANNOT_JUDGE, SKIPPED, WITHDRAWN
from graphreact_ray.labels.people import People
from graphreact_ray.labels.votes import Label, votes_in
from graphreact_ray.review.reader import EMPTY, IN_MEMORY, ReviewedRow
from graphreact_ray.tables.rows import quoted

_SHOWN = 5
_OUTCOMES = {None: "learned", CANNOT_JUDGE: "marked (cannot judge)", WITHDRAWN: "cleared", SKIPPED: EMPTY}
_KNOWN = "known already"
_OUTDATED = "older than the reviewer's last answer"


def with_names(tables: list[list[ReviewedRow]], by: str | None, people: People) -> list[ReviewedRow]:
    """Give each row a reviewer: its column `by`, or else the argument `by`, or else the name of its file.

    Names that differ only in case are the same reviewer.
    """
    spellings = _spellings(people.history)
    rows: list[ReviewedRow] = []
    for table in filter(None, tables):
        default_name = " ".join((by or "").split()) or _name_of_file(table, [*people.learned, *rows])
        rows += [
            replace(row, by=spellings.setdefault((name := row.by or default_name).casefold(), name)) for row in table
        ]
    return rows


def _spellings(rows: Sequence[Label]) -> dict[str, str]:
    """Map each reviewer's name, without its case, to the way that it was first spelled."""
    return {row.by.casefold(): row.by for row in reversed(rows)}


def _name_of_file(table: list[ReviewedRow], earlier: list[Label]) -> str:
    """Return a reviewer's name for a table that names none: the end of its path.

    Two colleagues may each return a `review.csv`. If a table contradicts an earlier one of the same name, its folder is
    added to tell them apart.
    """
    path = str(table[0].file)
    labels = {row.node_index: row.label for row in table if row.label}
    used = (row.by for row in earlier if row.file == path and not row.is_named)
    contradicted = {
        row.by
        for row in earlier
        if row.label and labels.get(row.node_index, row.label) != row.label and row.round == table[0].round
    }
    pieces = path.split("/")
    endings = ("/".join(pieces[-count:]) for count in range(1, len(pieces) + 1))
    return next(used, None) or next((name for name in endings if name not in contradicted), path)


def under_former_names(rows: list[ReviewedRow], people: People) -> list[ReviewedRow]:
    """Return withdrawals of what the reviewers said under names that they have since corrected."""
    spellings = _spellings([*people.history, *rows])
    return [
        replace(
            row, by=spellings.get(name.casefold(), name), label=None, status=WITHDRAWN, second_label=None, note=None
        )
        for row in rows
        for name in row.formerly
        if row.has_time and name.casefold() != row.by.casefold()
    ]


def new_rows(rows: list[ReviewedRow], people: People, tally: Counter[str]) -> list[ReviewedRow]:
    """Return the rows to store. Those that repeat an earlier answer, or that a later one has replaced, are left out.

    Each row is counted in `tally`, by what became of it.
    """
    _check_one_each(rows)
    histories = defaultdict(list)
    for earlier in people.history:
        histories[earlier.node_index].append(earlier)
    new = []
    emptied = 0
    for row in sorted(rows, key=lambda row: row.time):
        history = histories[row.node_index]
        reviewer_history = [earlier for earlier in history if earlier.by == row.by and earlier.is_answer]
        last = next((earlier for earlier in reversed(reviewer_history) if earlier.is_learned), None)
        if (
            row.status == SKIPPED
            and last
            and last.label
            and _is_same_question(row, last)
            and row.file == last.file != IN_MEMORY
        ):
            row = replace(row, status=WITHDRAWN)  # The cell has been cleared.
        emptied += _leaves_a_label(row, history, reviewer_history)
        outcome = _KNOWN
        if not row.is_answer:
            is_new = row.note not in [earlier.note for earlier in history] if row.note else not history
        elif row.status == WITHDRAWN and not (reviewer_history or row.has_time):
            is_new = False
        # The classes have changed since `last`, so even the same label is new, unless it is the same table again.
        elif last and last.is_open:
            is_new = row.file_digest != last.file_digest or row.has_ref
        elif last and _content(row) == _content(last):
            is_new = row.has_time and row.time > last.time
        else:
            is_new = not (_is_older(row, last, reviewer_history) if last else _is_outdated_copy(row, history))
            outcome = _OUTDATED
        tally[_OUTCOMES[row.status] if not row.is_answer or is_new else outcome] += 1
        if is_new:
            row = _as_withdrawal(row, last) if row.status == WITHDRAWN else _dated(row, history) if not last else row
            history.append(row)
            new.append(row)
    if outdated := tally[_OUTDATED]:
        logger.warning(
            f"Rows that are older than what their reviewer said last: {outdated:,}. The newer answers stand. "
            "To take one back, give the label in a new file."
        )
    if emptied:
        logger.warning(
            f"Rows with no label here, whose label from another file stands: {emptied:,}. To withdraw one, write "
            "(withdrawn) in its place, and give --by the name that it was learned under."
        )
    return new


def _is_same_question(row: Label, other: Label) -> bool:
    return (row.purpose, row.round) == (other.purpose, other.round)


def _leaves_a_label(row: ReviewedRow, history: list[Label], reviewer_history: list[Label]) -> bool:
    """Return whether the reviewer may think that this row withdraws a label, although the label stays."""
    if row.status == WITHDRAWN:
        return not (reviewer_history or row.has_time) and bool(votes_in(history))
    return row.status == SKIPPED and any(
        _is_same_question(row, vote) and (vote.by == row.by or not (vote.is_named or row.is_named))
        for vote in votes_in(history)
    )


def _content(row: Label) -> tuple[object, ...]:
    answer = (row.label, row.status, row.second_label, row.note)
    return (*answer, row.purpose, row.audit, row.settles) if row.label else answer


def _is_older(row: ReviewedRow, last: Label, reviewer_history: list[Label]) -> bool:
    """Return whether the row is older than the reviewer's `last` answer.

    A file's date changes when it is copied, so a row with no time of its own is also recognised by its content.
    """
    if row.time < last.time or (row.has_time and row.time > last.time):
        return row.time < last.time
    if last.file == row.file and not (row.file == IN_MEMORY and row.has_ref):  # A person may change a row back.
        return False
    return any(_repeats(row, earlier) for earlier in reviewer_history)


def _is_outdated_copy(row: ReviewedRow, history: list[Label]) -> bool:
    """Return whether the row comes from an unnamed copy of a file whose reviewer has since changed this label."""
    last = {earlier.by: earlier for earlier in history if earlier.is_answer}
    copied = (earlier for earlier in history if earlier.label and earlier.file_digest == row.file_digest)
    return (
        not row.is_named
        and row.file != IN_MEMORY
        and any(last[earlier.by].label != earlier.label for earlier in copied)
    )


def _repeats(row: ReviewedRow, earlier: Label) -> bool:
    """Return whether the row has the same content as `earlier`, and comes from the same table or round."""
    is_same_file = row.file != IN_MEMORY and (row.file == earlier.file or row.file_digest == earlier.file_digest)
    is_same_round = row.has_ref and _is_same_question(row, earlier)
    return _content(row) == _content(earlier) and (is_same_file or is_same_round)


def _dated(row: ReviewedRow, history: list[Label]) -> ReviewedRow:
    """Give a row that may come from a renamed copy the time of its original, so that it does not seem newer."""
    originals = [earlier.time for earlier in history if not row.has_time and _repeats(row, earlier)]
    return replace(row, time=min([row.time, *originals]))


def _as_withdrawal(row: ReviewedRow, last: Label | None) -> ReviewedRow:
    """Give a withdrawal the purpose and audit of the label that it withdraws, so that it applies in the same place."""
    return replace(row, purpose=last.purpose, audit=last.audit) if last else row


def _check_one_each(rows: list[ReviewedRow]) -> None:
    firsts: dict[tuple[object, ...], ReviewedRow] = {}
    twice = [
        f"{quoted(row.id)} is {quoted(first.label)} in {first.where}, and {quoted(row.label)} in {row.where}"
        for row in rows
        if row.label
        and (first := firsts.setdefault((row.node_index, row.by, row.time, row.file_digest), row)).label != row.label
    ]
    if twice:
        raise InputError(
            f"One reviewer gives two labels at once ({len(twice):,}): {'; '.join(twice[:_SHOWN])}. Keep one for each "
            "node, or name each row's reviewer in a column `by`. Nothing was learned."
        )
