"""The point-guided model's card."""

from oncoslice.imaging.segment import Segment
from oncoslice.models.card import POINT_INPUT, Input, ModelCard, Network, Outputs

CARD = ModelCard(
    name="petct-point",
    title="Point-guided PET/CT starter",
    task="headneck",
    inputs=(Input("pet", "pet"), Input("ct", "ct"), Input(POINT_INPUT, "other")),
    segments=(Segment.from_value(1, "Lesion"),),
    network=Network(
        "compact", {"in_channels": 4, "out_channels": 1, "widths": [16, 32, 48, 64]}, mirror_axes=(0, 1, 2)
    ),
    outputs=Outputs("regions", (1,)),
    trained_on="FDG PET/CT of 29 soft-tissue sarcomas, shrunken copies of them, and generated lesions.",
    validated_on="Soft-tissue sarcomas only (29 real cases, each by the fold that did not train on it). "
    "No head-and-neck tumor.",
    starter=True,
    license="Apache-2.0",
    credit="Trained on the Soft-tissue-Sarcoma collection and its annotators' contours (CC BY 3.0): "
    "Vallières et al. 2015, TCIA doi:10.7937/K9/TCIA.2015.7GO2GSKS, as prepared by IBSI.",
)
