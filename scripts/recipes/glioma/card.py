"""The starter model's card. `validate.py --record` adds the figures."""

from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.models.card import Input, ModelCard, Network, Normalization, Outputs, Preprocessing
from recipes.glioma.exams import BIAS_CORRECTED
from recipes.mri.cases import SEQUENCES

CARD = ModelCard(
    name="glioma-starter",
    title="Glioma starter model",
    task="glioma",
    stages=("preop", "postop"),
    inputs=(
        *(
            Input(
                name,
                "mr",
                name == "t1ce",
                Normalization("bias_corrected" if name in BIAS_CORRECTED else "robust"),
            )
            for name in SEQUENCES
        ),
        Input("brain", "mask", required=False),
        Input("postop", "mask", required=False),
    ),
    segments=tuple(COMPARTMENTS.values()),
    meanings={meaning: segment.value for meaning, segment in COMPARTMENTS.items()},
    network=Network(
        "compact", {"in_channels": 7, "out_channels": 4, "widths": [32, 48, 72, 96]}, mirror_axes=(2,)
    ),
    preprocessing=Preprocessing(
        spacing=(1.0, 1.0, 1.0), crop="mask", mask_input="brain", subtraction=("t1ce", "t1")
    ),
    outputs=Outputs("regions", (2, 1, 3, 4), masked=True),
    trained_on="38 pre-operative patients (BraTS 2021, UCSF-PDGM, UPENN-GBM), 7 follow-up exams of 2 treated "
    "patients (MU-Glioma-Post) and a healthy brain template, with simulated lesions and resections.",
    validated_on="Cross-validated Dice of the enhancing tumor: 0.77 on 13 real pre-operative patients, 0.62 "
    "on 48 simulated resections, and 0.57 on 7 real post-treatment exams, which are two patients' "
    "follow-ups. No real scans from the first 72 hours after surgery. It can miss a small residual.",
    starter=True,
    license="Apache-2.0",
    credit="Trained on scans and their annotators' labels (CC BY 4.0) from BraTS 2021 (Baid et al. 2021, "
    "Menze et al. 2015, Bakas et al. 2017; TCIA doi:10.7937/jc8x-9874), UCSF-PDGM (Calabrese et al. 2022; "
    "TCIA doi:10.7937/tcia.bdgf-8v37), UPENN-GBM (Bakas et al. 2021; TCIA doi:10.7937/TCIA.709X-DN49) and "
    "MU-Glioma-Post (Yaseen et al. 2025; TCIA doi:10.7937/7K9K-3C83), "
    "and on the ICBM 2009c template (Fonov et al. 2011; copyright 1993-2004 Louis Collins, McConnell Brain "
    "Imaging Centre, Montreal Neurological Institute, McGill University).",
)
