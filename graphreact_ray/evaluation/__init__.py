"""Scoring runs against true labels."""
