"""Corpora: reading, storing, splitting, tokenising and sampling them."""
