"""MammoBlur's logic, panel and self-test."""
