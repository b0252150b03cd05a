"""Readers turn one plain file into batches of labels.

`formats` lists them, and `detection` finds and calls the right one. They share `text` (encodings
and lines), `tabular` (headers), `records` (a property graph's nodes and edges) and `nesting`
(limits). `columns` finds the head, the relation and the tail, and `entity_columns` an entities
file's columns. `checks` validates the batches of every format, and has `times` read their dates.
"""
