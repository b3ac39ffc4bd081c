"""GlioSeg's part of a cohort's methods paragraph."""

from oncoslice.core.task_spec import Method

METHODS = (
    Method(
        "The brain was extracted, and the other sequences were registered rigidly to the contrast-enhanced "
        "T1, on whose grid the tumor's compartments were measured."
    ),
    Method(
        "Residual tumor was defined as over 0.175 mL of enhancing tumor, and resections were graded by the "
        "RANO resect classes.",
        (
            "Helland RH, et al. arXiv:2304.08881, 2023.",
            "Karschnia P, et al. Neuro-Oncology 2023.",
        ),
        lambda report: report["stage"] == "postop",
    ),
    Method(
        "Tumors were located by a learned registration to the ICBM 2009c symmetric template, with the "
        "regions of the CerebrA atlas grouped into lobes and deep structures.",
        ("Fonov V, et al. NeuroImage 2011.", "Manera AL, et al. Scientific Data 2020."),
        lambda report: report.get("location"),
    ),
    Method(
        "Enhancing lesions were matched between consecutive scans after rigid registration. The radiographic "
        "response was progression for a new lesion or a volume increase of at least 40% from the nadir, and "
        "partial for a decrease of at least 65% from the baseline, which are the spherical equivalents of "
        "the RANO limits. Steroids, clinical state, non-enhancing tumor and confirmation were not assessed.",
        ("Wen PY, et al. J Clin Oncol 2017;35(21):2439-2449. doi:10.1200/JCO.2017.72.7511.",),
        lambda report: report.get("change"),
    ),
)
