"""Twins of `models.comparators`, with their gradients. Each module has the same four functions.

`paired` scores queries[i] against entity[answers[i]]; its backward adds to d_queries[i] and to
d_entity[slots[i]]. `crossed` scores every query against every candidate; its backward overwrites
d_queries and d_candidates, and may use up d_scores. None holds queries × candidates × dim.
"""
