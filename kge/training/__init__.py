"""The train stage: a parent that supervises, and worker processes on shared tables."""
