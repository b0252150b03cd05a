"""Twins of `models.comparators`, with their gradients. Each module has the same four functions.

`paired` scores each query against rows of its own, which are an equal share of the flat `ids`;
its backward adds to d_queries and to d_table[slots[i]]. `crossed` scores every query against
every candidate; its backward overwrites d_queries and d_candidates, and may use up d_scores.
None holds queries × candidates × dim.
"""
