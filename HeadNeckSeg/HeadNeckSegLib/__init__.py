"""HeadNeckSeg's logic, panel and self-test."""
