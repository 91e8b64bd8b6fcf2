"""Everything that touches the world: models, threads, files, databases and pandas."""
