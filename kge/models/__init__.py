"""What a model computes, and how it is stored.

A model is an operator from `algebra`, which turns an entity and a relation into a query vector, and
a comparator from `comparators`, which scores that against candidates. `definitions` pairs them up,
and `scorer` applies a pair to tables. `folder`, `labels` and `known` read a model's files. A model
from another package is stored as data, by `recording` and `portable`.

This package also ships inside every registered model. It therefore imports its siblings
relatively, and no library but numpy and pyarrow.
"""
