"""Adding new entities to a trained model, without changing any row that it has.

`extender` makes the larger model in memory, and `fitting` fits the new rows to their triples. Both
need only numpy, so a registered model can do it too. `kgeflow.extending` saves the result.
"""
