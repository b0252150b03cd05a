"""Readers turn one plain file into batches of labels.

`formats` detects a file's format and calls its reader: `delimited`, `json_lines`, `excel`, `rdf` or
`arrow_tables`. They share `text` (encodings and lines), `tabular` (headers) and `columns` (which
column is the head, the relation and the tail), or `entity_columns` for an entities file. `checks`
validates the batches of every format, and has `times` read their dates.
"""
