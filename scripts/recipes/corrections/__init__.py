"""The bundled model that corrects an outline from a click."""
