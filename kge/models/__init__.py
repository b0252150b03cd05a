"""What a model computes and how it is stored.

This package also ships inside every registered model. It therefore imports its siblings
relatively, and no library but numpy and pyarrow.
"""
