"""Motion blur in mammograms, from the spectra of sliding windows."""
