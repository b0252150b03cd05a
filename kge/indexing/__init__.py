"""Building a large model's approximate index, and measuring where it may be used.

`inference.index` searches with it.
"""
