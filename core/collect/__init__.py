"""Collects a community from a service: its mutual follows, and its replies."""
