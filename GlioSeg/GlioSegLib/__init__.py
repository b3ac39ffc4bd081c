"""GlioSeg's logic, panel and self-test."""
