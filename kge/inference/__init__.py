"""Using a trained model by label: scores, predictions, neighbours and embeddings.

Each module builds on the next. `model` is the public API, `predictor` answers batches of queries in
labels, `links` answers them in ids and decides what may be offered, and `search` scans the entity
table. This package also ships inside every registered model. It therefore imports its siblings
relatively, and no library but numpy, pyarrow and pandas.
"""
