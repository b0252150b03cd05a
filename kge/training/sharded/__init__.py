"""Training over torchrun's ranks, each of which is one worker and holds a shard of every table.

Rank 0 also leads: it runs the same loop as a parent on one machine, and orders the others.
"""
