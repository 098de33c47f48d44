"""Tiebreakers that ask a model."""
