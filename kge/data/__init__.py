"""From a user's files to a dataset, and from a dataset to the workers' parts."""
