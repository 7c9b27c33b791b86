import pytest

from graphreact_ray.errors import RequestError
from graphreact_ray.llm.final_answer import final_choice

CLASSES = ("Books", "Toys", "Garden", "Shorts", "Baby", "Baby Products", "Home & Kitchen", "C", "C++", "Not Safe", "7")
ANSWERS = {
    "<think>Not Books.</think>\nGarden": "Garden",
    'Books? {"answer": "Books"}, no.</think>{"answer": "Toys"}': "Toys",
    "<|channel|>analysis<|message|>Books<|end|><|channel|>final<|message|>Toys": "Toys",
    '```json\n{"reason": "not Books", "answer": "garden"}\n```': "Garden",
    '{"answer": 7}': "7",
    "**Baby_Products**": "Baby Products",
    "It is baby products.": "Baby Products",
    "home and kitchen": "Home & Kitchen",
    "The answer is C++.": "C++",
    "The category is Not Safe.": "Not Safe",
    "\\boxed{Toys}": "Toys",
    "Not Books, but Toys.": "Toys",
    "This is not Books. It belongs to Garden.": "Garden",
    "The category is Garden, not Books.": "Garden",
    "Garden\n\nIt mentions books, but it is a shovel.": "Garden",
    "It could be Books or Toys. Final answer: Toys": "Toys",
    'Given the title "No Toys for the Garden Books", the category is "Shorts".': "Shorts",
}
FAILURES = [
    "",
    "<think>One of Books, To",
    "<think>It is Books.</think>",
    "I cannot say whether this is Books.",
    "Books is not right.",
    "Is it Books?",
    "It is not Books, Toys or Garden.",
    "Books or Toys",
    "Books or Magazines",
    "1. Books\n2. Toys",
    '{"answer": "Sports"}',
    '{"answer": "Garden Furniture", "reason": "Garden"}',
    '{"answer": null, "note": "Books"}',
    '{"answer": "Baby',
    "Board Books",
    "The category is Books. Final answer: Sports",
]


@pytest.mark.parametrize("reply", ANSWERS)
def test_the_final_answer_is_taken(reply):
    assert CLASSES[final_choice(reply, CLASSES)] == ANSWERS[reply]


@pytest.mark.parametrize("reply", FAILURES)
def test_anything_else_fails(reply):
    with pytest.raises(RequestError, match="The reply names"):
        final_choice(reply, CLASSES)


def test_names_that_differ_only_in_case_need_their_own_spelling():
    assert final_choice("books", ("Books", "books")) == 1
    with pytest.raises(RequestError, match="several"):
        final_choice("BOOKS", ("Books", "books"))
