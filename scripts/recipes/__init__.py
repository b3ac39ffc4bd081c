"""One recipe for each bundled model. Run them from `scripts/`, as `python -m recipes.NAME`."""
