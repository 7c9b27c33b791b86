"""What more questions would probably buy."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import HAS_LABEL, PERSON, said_by
from graphreact_ray.labels.reliability import Reliability
from graphreact_ray.run.ledger import bills
from graphreact_ray.run.store import ANNOTATIONS, PREDICTIONS, Store

_QUESTIONS = 1000


def next_questions(store: Store, teachers: Mapping[str, Reliability]) -> dict[str, Any] | None:
    """For the teacher that answered last. `gain` is in the accuracy over all the labels.

    Its answers would replace the least sure labels, and the student would go on along its learning curve.
    """
    answers = store.parts().whole(ANNOTATIONS, ["node_index", "label", "by", "round"]).filter(HAS_LABEL)
    if not answers:
        return None
    by = answers.sort_by("round")["by"][-1].as_py()
    teacher, answered = teachers[by], answers.filter(said_by(by))["node_index"].unique()
    rows = store.parts().whole(PREDICTIONS, ["node_index", "confidence", "source"])
    is_open = (pc.field("source") != PERSON) & ~pc.field("node_index").isin(answered)
    room = np.maximum((teacher.accuracy or 0) - np.sort(rows.filter(is_open)["confidence"]), 0)
    questions = min(_QUESTIONS, len(room))
    replaced = teacher.trust * room[:questions].sum()
    learned = min(
        teacher.gain * math.log2(1 + questions / len(answered)) * len(room[questions:]), room[questions:].sum()
    )
    cost = bills(store).get(by, (0, None))[1]
    each = None if cost is None else cost * questions / len(answered)
    return {"by": by, "questions": questions, "gain": float(replaced + learned) / len(rows), "cost": each}
