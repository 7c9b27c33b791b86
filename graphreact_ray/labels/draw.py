"""The record of which nodes an audit drew. It tells which of people's labels must not teach."""

from pydantic import BaseModel


class Draw(BaseModel):
    """The start of a random order of the selected nodes, and how things stood when it was begun."""

    seed: int
    planned: int  # the size first asked for, at which the test of a promise is strongest
    outside: list[int]  # nodes that people had checked, disputed or been offered already; it does not speak for them
    given: dict[int, int]  # labels that nobody had checked; they are judged like the student's
    nodes: list[int] = []  # in the order drawn
    waiting: list[int] = []  # those that joined the graph later, or were too unsure to matter for a promise
    share: float | None = None  # of all nodes, if it was begun to promise that many
    earlier: int = 0  # audits of earlier runs that came before it
    of_class: str | None = None  # whose recall it is for; its order then favours the nodes that may be of that class
