"""Training an entity table that is larger than memory, from disk.

The entities are divided into buckets, of which a buffer in memory holds a few at a time. Workers
train on the triples between those, while the next bucket is read. The method is that of
PyTorch-BigGraph (Lerer et al. 2019) and Marius (Mohoney et al. 2021; Waleffe et al. 2023).
"""
