"""Body-weight standardized uptake values (SUVbw) from PET."""
