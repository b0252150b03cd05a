"""Filtered ranking of held-out triples against every entity."""
