"""Settings: declared in `schema`, read from the user in `given`, completed in `derived`."""
