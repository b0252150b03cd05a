"""Using a model by label.

This package also ships inside every registered model. It therefore imports its siblings
relatively, and no library but numpy and pyarrow.
"""
