"""Model cards, weights, formats, selection and the model store."""
