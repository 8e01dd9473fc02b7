"""From exports, downloads and generators to a stored corpus."""
