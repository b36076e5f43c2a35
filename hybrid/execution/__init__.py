"""Running steps: the step cache, parallel maps, Dask clusters, device selection and distributed launch."""
