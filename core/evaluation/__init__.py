"""Scores on newcomers, with intervals over speakers."""
