import asyncio

from graphreact_ray.llm.protocol import GraphTokens, Passage, Prompt

# Seventy names: long shared prefixes, and names that are the start of other names.
FIELDS = [
    "Artificial Intelligence",
    "Artificial Intelligence, Machine Learning",
    "Databases",
    "Data Structures",
    "Baby",
]
TOPICS = ["Theory", "Theorem Proving", "Logic", "Logic Design", "Neural Networks", "Vision", "Speech"]
TOPICS += ["Planning", "Parallel", "Hashing", "Sorting", "Object Oriented", "Objects"]
SEVENTY = (*FIELDS, *(f"{field}, {topic}" for field in FIELDS for topic in TOPICS))
TEXTS = ["We train a deep network by backpropagation.", "A faster join for relational queries, with new indexes.", ""]


def question(text, start="Its topic is"):
    return Prompt(("Name the topic of this paper on computer science.\n\nPaper: ", Passage(text), "\nWhich?"), start)


def with_graph_tokens(prompt, encoding):
    return Prompt((*prompt.parts[:-1], GraphTokens(encoding), prompt.parts[-1]), prompt.reply_start)


async def answer_all(engine, requests):
    return await asyncio.gather(*map(engine.answer, requests))
