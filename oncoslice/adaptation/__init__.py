"""CrossModaUDA: a model for a modality without labels, from labeled scans of another."""
