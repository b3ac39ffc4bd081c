"""CrossModaUDA's logic, panel and self-test."""
