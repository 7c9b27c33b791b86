"""Proposing a list of classes: a teacher names the clusters of a graph."""
