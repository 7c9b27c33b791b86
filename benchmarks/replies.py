"""The reply parser on real replies, beside the `label` that a script took from each.

python -m benchmarks.replies DATA/cora [EXAMPLES]
"""

import sys
from pathlib import Path

import pandas as pd

from graphreact_ray.errors import RequestError
from graphreact_ray.llm.final_answer import final_choice


def read_replies(folder: Path) -> pd.DataFrame:
    classes = (folder / "classes.txt").read_text().splitlines()
    replies = pd.read_parquet(folder / "answers.parquet").dropna(subset="reply")

    def parsed(reply: str) -> str | None:
        try:
            return classes[final_choice(reply, classes)]
        except RequestError:
            return None

    return replies.assign(parsed=replies.reply.map(parsed))


def main(folder: str, examples: str = "0") -> None:
    replies = read_replies(Path(folder))
    is_parsed = replies.parsed.notna()
    groups = {
        "the same as the file's label": replies[is_parsed & (replies.parsed == replies.label)],
        "parsed, and different": replies[is_parsed & (replies.parsed != replies.label)],
        "failed, where the file has a label": replies[~is_parsed & replies.label.notna()],
        "failed, where it has none": replies[~is_parsed & replies.label.isna()],
    }
    print(f"{len(replies):,} replies: {is_parsed.sum():,} parsed, {(~is_parsed).sum():,} failed")
    for name, group in groups.items():
        print(f"{len(group):,} {name}")
        for row in group.sample(min(len(group), int(examples)), random_state=0).itertuples():
            print(f"    {row.parsed} | {row.label} | {row.reply!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
