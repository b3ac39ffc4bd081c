"""The brain extraction model's card."""

from oncoslice.imaging.segment import Segment
from oncoslice.models.card import Input, ModelCard, Network, Normalization, Outputs, Preprocessing
from recipes.mri.cases import CREDIT

CARD = ModelCard(
    name="brain-extraction",
    title="Brain extraction",
    task="brain",
    inputs=(Input("image", normalization=Normalization("unit")),),
    segments=(Segment.from_value(1, "Brain"),),
    network=Network(
        "compact", {"in_channels": 1, "out_channels": 1, "widths": [16, 32, 48, 64]}, mirror_axes=(2,)
    ),
    preprocessing=Preprocessing(spacing=(2.0, 2.0, 2.0)),
    outputs=Outputs("regions", (1,)),
    trained_on="18 BraTS 2021 brains (T1ce, T1, FLAIR, T2) in generated heads, some with simulated cavities.",
    validated_on="One real healthy T1 head, and 5 BraTS 2021 brains in phantom heads.",
    starter=True,
    license="Apache-2.0",
    credit=CREDIT,
)
