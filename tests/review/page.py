"""A person at the review page."""

import pytest

import graphreact_ray as gr
from graphreact_ray.review.refs import parse_ref
from tests.browser import SCREENS
from tests.reviewing import read_rows

on_both_screens = pytest.mark.parametrize("person", SCREENS, indirect=True)


class Reviewer:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def open(self, run, file="review.html", name="Reviewer A", **options):
        gr.review(run, self.folder / file, **options)
        self.page.goto("about:blank")
        self.page.goto((self.folder / file).as_uri())
        return self.sign_in(name)

    def sign_in(self, name):
        self.page.fill("#name", name)
        self.press("Enter")
        return self

    def reload(self):
        """Under the tests' clock the page cannot tell a reload, so it asks for the name again."""
        self.page.reload()
        self.sign_in("Reviewer A")

    @property
    def node(self):
        return self.page.inner_text("#id")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def read(self):
        """Let the time pass that it takes to see an item."""
        self.page.clock.fast_forward(1000)

    def click(self, target):
        self.read()
        self.page.click(target)

    def choose(self, label, key="Enter"):
        node = self.node
        self.press("/")
        self.page.keyboard.insert_text(label)
        self.press(key)
        return node

    def answer(self, label):
        """Choose, and go on."""
        node = self.choose(label)
        self.press("Enter")
        return node

    def label(self, truth, count):
        return {node: truth[node] for node in [self.answer(truth[self.node]) for _ in range(count)]}

    def save(self, folder=None, name=None):
        with self.page.expect_download() as download:
            self.press("Control+s")
        path = (folder or self.folder) / (name or download.value.suggested_filename)
        download.value.save_as(path)
        return path

    def saved(self):
        return labels_in(self.save())


def node_of(row):
    return parse_ref(row["ref"]).id


def labels_in(path):
    return {node_of(row): row["label"].removeprefix("'") for row in read_rows(path) if row["label"]}
