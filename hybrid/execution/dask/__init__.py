"""The Dask backend of the parallel maps. Its modules need the `cluster` extra."""
