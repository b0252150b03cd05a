"""Where torch's arithmetic runs. All that differs between a CPU and a GPU is in this package."""
