"""Making a model's second stage, which `inference.reranking` applies.

`stage` is `kgeflow.refine`. `mining` finds the rules, `examples` describes the validation queries,
`boosting` fits the trees to them, and `calibration` the probabilities.
"""
