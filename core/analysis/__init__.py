"""Looks at single cases and single speakers: what the app shows, for notebooks too."""
