"""`llamero serve` on a Ray cluster, as replicas and in stages. Run `python -m llamero.cluster serve --help`."""
