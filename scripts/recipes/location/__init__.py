"""The recipe of the networks that locate a tumor."""
