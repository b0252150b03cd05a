"""Finding the role of each of a table's columns: in a table of triples, or in one of entities."""
