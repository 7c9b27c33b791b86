"""The rival: a short script that asks an endpoint about every node, 20 to a prompt and 32 prompts at once.

    python benchmarks/shared/rival_script.py SOURCE BASE_URL OUT json|lines

With `json` the reply follows a schema. With `lines` it is as short as a reply can be, with no confidence.
`python -m benchmarks endpoint` runs this script as a program of its own.
"""

import asyncio
import json
import sys
from pathlib import Path

import openai
import pandas as pd

NODES_A_PROMPT = 20
PROMPTS_AT_ONCE = 32
CHARS = 600


def schema(classes: list[str]) -> dict:
    def closed(**fields: dict) -> dict:
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    item = closed(n={"type": "integer"}, label={"type": "string", "enum": classes})
    form = {"name": "labels", "strict": True, "schema": closed(labels={"type": "array", "items": item})}
    return {"type": "json_schema", "json_schema": form}


async def main(source: str, base_url: str, out: str, form: str) -> None:
    nodes = pd.read_parquet(f"{source}/nodes.parquet").fillna({"title": "", "text": ""})
    texts = [
        " ".join(". ".join(filter(None, pair)).split())[:CHARS] for pair in zip(nodes.title, nodes.text, strict=True)
    ]
    classes = Path(source, "classes.txt").read_text().splitlines()
    client = openai.AsyncOpenAI(base_url=base_url, api_key="none")
    slots = asyncio.Semaphore(PROMPTS_AT_ONCE)

    async def label(some: list[str]) -> list[str | None]:
        lines = [f"Give each text one of these topics: {'; '.join(classes)}."]
        lines += [f"[{number}] {text}" for number, text in enumerate(some, 1)]
        lines += ['Reply with a line for each, as in "1: topic".'] * (form == "lines")
        options = {"response_format": schema(classes)} if form == "json" else {}
        async with slots:
            messages = [{"role": "user", "content": "\n".join(lines)}]
            reply = await client.chat.completions.create(model="any", messages=messages, temperature=0, **options)
        content = reply.choices[0].message.content
        if form == "json":
            found = {str(item["n"]): item["label"] for item in json.loads(content)["labels"]}
        else:
            found = dict(line.split(": ", 1) for line in content.splitlines())
        return [found.get(str(number + 1)) for number in range(len(some))]

    starts = range(0, len(texts), NODES_A_PROMPT)
    labels = await asyncio.gather(*(label(texts[start : start + NODES_A_PROMPT]) for start in starts))
    nodes[["id"]].assign(label=[label for some in labels for label in some]).to_parquet(out)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
