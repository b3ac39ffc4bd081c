"""The required packages, offline bundles and diagnostics. Importing it needs only the standard library."""
