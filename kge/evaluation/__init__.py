"""Measuring a model by how highly it ranks the held-out triples.

`stage` starts an evaluation, and `evaluator` runs it. `queries` chooses what to rank, `ranking`
computes the ranks with a counter for the device, and `metrics` sums them up. `compare` ranks two
models on equal terms.
"""
