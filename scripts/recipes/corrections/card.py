"""The correction model's card."""

from oncoslice.corrections.encoding import CHANNEL_COUNT, FEATURE_COUNT
from oncoslice.imaging.segment import Segment
from oncoslice.models.card import POINT_INPUT, Input, ModelCard, Network, Outputs

CARD = ModelCard(
    name="click-correction",
    title="Correction of an outline from a click",
    task="correction",
    inputs=(
        Input("primary", "other"),
        Input("secondary", "other", required=False),
        Input("outline", "mask"),
        Input(POINT_INPUT, "other"),
    ),
    network=Network(
        "coefficients", {"in_channels": CHANNEL_COUNT, "out_channels": FEATURE_COUNT, "widths": [24, 32, 48]}
    ),
    segments=(Segment.from_value(1, "Correction"),),
    outputs=Outputs("regions", (1,)),
    trained_on="Simulated clicks on real and simulated errors: FDG PET/CT of 29 soft-tissue sarcomas, "
    "MRI of 33 patients with glioma, and generated lesions.",
    validated_on="Simulated clicks on real sarcomas and gliomas, each by the fold that did not train on it. "
    "No head-and-neck tumor, no scan from the first 72 hours after surgery, and no human user.",
    license="Apache-2.0",
    credit="Trained on these scans and their annotators' labels. Soft-tissue-Sarcoma (CC BY 3.0): Vallières "
    "et al. 2015, TCIA doi:10.7937/K9/TCIA.2015.7GO2GSKS, as prepared by IBSI. BraTS 2021 (CC BY 4.0): Baid "
    "et al. 2021, Menze et al. 2015, Bakas et al. 2017, TCIA doi:10.7937/jc8x-9874. UCSF-PDGM (CC BY 4.0): "
    "Calabrese et al. 2022, TCIA doi:10.7937/tcia.bdgf-8v37. MU-Glioma-Post (CC BY 4.0): Yaseen et al. 2025, "
    "TCIA doi:10.7937/7K9K-3C83.",
)
