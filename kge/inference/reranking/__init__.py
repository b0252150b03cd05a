"""The second stage at work: it proposes candidates for a query, and ranks them with trees.

`graph` holds the training triples, and `paths` and `peers` find evidence in them. `proposer` picks
candidates by that, by the embeddings and by any `texts`, and `features` describes each in numbers.
`reranker` scores the rows with `trees`, and `reasons` explains an answer.
`kgeflow.refining` makes what `stored` reads.

Here a relation is directed: r + R is the inverse of r, and a head query asks for its tail.
In the shapes, Q counts queries and K the candidates of each.
"""
