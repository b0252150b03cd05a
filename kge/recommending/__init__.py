"""Answering one question for every entity at once, into a table.

`stage` is `kgeflow.recommend`, and `job` the same work for a flow's tasks. Both get their rows from
`recommender`, and write them with `tables`.
"""
