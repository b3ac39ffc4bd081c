"""The option values of `train`. This module has no imports, so help and panels load quickly."""

DEFAULT_MINUTES = 30.0
NETWORKS = {
    "compact": "Compact U-Net",
    "unet": "U-Net (nnU-Net style)",
    "agunet": "AGU-Net",
    "unetr": "UNETR",
    "swinunetr": "Swin UNETR",
}
CHOICES = {
    "network": ("auto", *NETWORKS),
    "size": ("auto", "small", "full"),
    "augmentation": ("auto", "standard", "transplant", "none"),
    "stage": ("preop", "postop"),
}
CONFIGURATIONS = {
    "A": ("t1ce",),
    "B": ("t1ce", "t1"),
    "C": ("t1ce", "t1", "flair"),
    "D": ("t1ce", "t1", "preop_t1ce", "preop_mask"),
    "E": ("t1ce", "t1", "flair", "preop_t1ce", "preop_mask"),
}
"""The input configurations of Helland et al."""
