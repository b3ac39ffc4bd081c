"""ModelRunner's logic, panel and self-test."""
