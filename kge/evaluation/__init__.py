"""Ranking held-out triples: by default all of them, filtered, against every entity."""
