"""The bundled point-guided PET/CT model."""
