"""The second stage at work: it proposes candidates for a query, and ranks them with trees.

`graph` holds the training triples, `paths` and `peers` find evidence in them, and `features` turns
that and the embeddings into a row for each candidate. `reranker` scores the rows with `trees`, and
`reasons` explains an answer. `kgeflow.refining` makes what `stored` reads.

Here a relation is directed: r + R is the inverse of r, and a head query asks for its tail.
In the shapes, Q counts queries and K the candidates of each.
"""
