"""Human evaluation: the design of a study, its store, and its statistics."""
