"""Published models that OncoSlice can download. Listing them never touches the network."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.models.card import ModelCard
from oncoslice.models.vocabulary import rename_inputs

ALGORITHM_NAMES = {"sha256": "SHA-256", "sha1": "SHA-1", "md5": "MD5"}


@dataclass(frozen=True, kw_only=True)
class CatalogEntry:
    """A published model: its URL, its run settings and its provenance."""

    name: str
    title: str
    task: str = "segmentation"
    stages: tuple[str, ...] = ()
    inputs: tuple[str, ...]
    url: str
    sha256: str | None = None
    sha1: str | None = None
    md5: str | None = None
    size_bytes: int | None = None
    """The approximate size of the download."""
    former_file_stem: str | None = None
    """An earlier version of the file, which has the same run settings, as `get_file_stem` returns it."""
    license: str
    trained_on: str
    validated_on: str
    credit: str
    tumor_labels: tuple[int, ...] = ()
    """The label values of tumors, for a model that also labels organs."""
    orientation: str | None = None
    """The orientation of the training scans, if the model's files state none."""

    @property
    def checksum(self) -> tuple[str, str] | None:
        """The published algorithm and digest. Without one, later downloads must match the first."""
        return next(((name, digest) for name in ALGORITHM_NAMES if (digest := getattr(self, name))), None)


def format_size(size_bytes: int | None) -> str:
    """Return a size in MB or GB, or "unknown" for `None`."""
    if size_bytes is None:
        return "unknown"
    return f"{size_bytes / 1e6:.1f} MB" if size_bytes < 1e9 else f"{size_bytes / 1e9:.1f} GB"


_RAIDIONICS_URL = "https://github.com/raidionics/Raidionics-models/releases/download"
_POSTOP_3P_SHA256 = "7004111ea42ffcdd75afc354e823ce17b52c419001bc8067ad55c2cc750672ff"


def _create_gbm_entry(inputs: tuple[str, ...], count: int, **file_properties: Any) -> CatalogEntry:
    return CatalogEntry(
        name=f"raidionics-gbm-postop-{count}p",
        title=f"Residual glioblastoma, AGU-Net with {count} input{'s' * (count > 1)}",
        task="glioma",
        stages=("postop",),
        inputs=inputs,
        url=f"{_RAIDIONICS_URL}/1.2.0/Raidionics-MRI_GBM_Postop_FV_{count}p-ONNX_v12.zip",
        license="BSD-2-Clause",
        trained_on="Early post-operative MRI of glioblastoma, from several hospitals",
        validated_on="By its authors, on real early post-operative MRI of glioblastoma (73 test patients)",
        credit="Helland et al. 2023, arXiv:2304.08881; Raidionics",
        size_bytes=69_324_037,  # That of the 3p file. The five networks differ only in their input layers.
        **file_properties,
    )


def _create_entry(name: str, file: str, title: str, stages: tuple[str, ...], sequence: str) -> CatalogEntry:
    return CatalogEntry(
        name=f"raidionics-{name}",
        title=title,
        task="glioma" if stages else "segmentation",
        stages=stages,
        inputs=(sequence,),
        url=f"{_RAIDIONICS_URL}/v1.3.0-rc/Raidionics-MRI_{file}-v13.zip",
        license="BSD-2-Clause",
        trained_on="MRI of patients with brain tumors",
        validated_on="By its authors, on real MRI of brain tumors; see Bouget et al. 2025",
        credit="Bouget et al. 2025; Raidionics",
    )


CATALOG = (
    _create_gbm_entry(("t1ce",), 1),
    _create_gbm_entry(("t1ce", "t1"), 2),
    _create_gbm_entry(("t1ce", "t1", "flair"), 3, sha256=_POSTOP_3P_SHA256),
    _create_gbm_entry(("t1ce", "t1", "preop_t1ce", "preop_mask"), 4),
    _create_gbm_entry(("t1ce", "t1", "flair", "preop_t1ce", "preop_mask"), 5),
    _create_entry("enhancing-postop", "TumorCE_Postop", "Residual enhancing tumor", ("postop",), "t1ce"),
    _create_entry("tumor-core", "TumorCore", "Tumor core before surgery", ("preop",), "t1ce"),
    _create_entry("flair-changes", "FLAIRChanges", "FLAIR hyperintensity", (), "flair"),
    _create_entry("brain", "Brain", "Brain mask", (), "t1ce"),
    CatalogEntry(
        name="vestibular-schwannoma",
        title="Vestibular schwannoma on T1 or T2, nnU-Net",
        inputs=("t1ce or t2",),
        url="https://zenodo.org/records/10363647/files/MC-RC%2BSC-GK-models.zip",
        md5="551f187380b29efca49ddd97f7f9e969",
        size_bytes=7_200_000_000,
        license="CC BY 4.0",
        trained_on="Routine clinical and Gamma Knife MRI of vestibular schwannoma",
        validated_on="By its authors; see Kujawa et al.",
        credit="Kujawa et al.; Zenodo record 10363647",
    ),
    CatalogEntry(
        name="lion-fdg",
        title="LION: whole-body FDG lesions from PET in SUV, nnU-Net",
        task="headneck",
        tumor_labels=(11,),
        inputs=("pet",),
        orientation="LAS",  # Its authors' tool converts DICOM with dicom2nifti, which reorients to LAS.
        url="https://github.com/ENHANCE-PET/LION/releases/download/lionz-v.1.0.3/clin_pt_fdg_5209_27032026.zip",
        sha256="e912620a316a4b35bef92912a3524715777da72dfb1de66951e75f21f5d44496",
        former_file_stem="clin_pt_fdg_5235_17122025",
        license="Apache-2.0",
        trained_on="5,209 whole-body FDG PET scans",
        validated_on="By its authors; see github.com/ENHANCE-PET/LION",
        credit="ENHANCE-PET, LION 1.0",
    ),
    CatalogEntry(
        name="autopet3-lesiontracer",
        title="LesionTracer: whole-body FDG and PSMA lesions from CT and PET in SUV, nnU-Net",
        task="headneck",
        tumor_labels=(1,),
        inputs=("ct", "pet"),
        url="https://zenodo.org/records/14007247/files/autoPET-3-LesionTracer.zip",
        md5="566016409b0bd14770c0b57c1f2873f1",
        size_bytes=3_800_000_000,
        license="CC BY 4.0",
        trained_on="The FDG and PSMA PET/CT scans of the autoPET III challenge",
        validated_on="By the organizers of the autoPET III challenge; see Rokuss et al. 2024",
        credit="Rokuss et al. 2024, arXiv:2409.09478",
    ),
    CatalogEntry(
        name="monai-brats",
        title="Glioma before surgery, MONAI's BraTS SegResNet",
        task="glioma",
        stages=("preop",),
        inputs=("t1ce", "t1", "t2", "flair"),
        url="https://github.com/Project-MONAI/model-zoo/releases/download/hosting_storage_v1/brats_mri_segmentation_v0.5.5.zip",
        sha1="36afdedb94f9d4690c5bb1187c394c31dd6e11bc",
        size_bytes=38_000_000,  # Uncompressed: the weights, and a TorchScript copy of them.
        license="Apache-2.0",
        trained_on="200 pre-operative BraTS 2018 studies",
        validated_on="By its authors, on 42 real pre-operative BraTS 2018 studies",
        credit="MONAI Model Zoo; Myronenko 2018, arXiv:1810.11654",
    ),
)


def find_entry(name: str) -> CatalogEntry | None:
    """Find a catalog entry by name.

    Args:
        name: The exact entry name.

    Returns:
        The entry, or `None`.
    """
    return next((entry for entry in CATALOG if entry.name == name), None)


def find_entry_by_file_name(file_name: str) -> CatalogEntry | None:
    """Find a catalog entry by the name of its zip file.

    Args:
        file_name: The name, with or without its suffix and a browser's copy number.

    Returns:
        The entry, or `None`.
    """
    stem = get_file_stem(file_name)
    matches = (
        e for e in CATALOG if stem == e.former_file_stem or unquote(e.url).lower().endswith(f"/{stem}.zip")
    )
    return next(matches, None)


def get_file_name(url: str) -> str:
    """Return the name of the file at `url`."""
    return unquote(urlsplit(url).path.rpartition("/")[2])


def get_file_stem(file_name: str) -> str:
    """Return `file_name` in lowercase, without ".zip" and a browser's copy number."""
    return re.sub(r"( ?\(\d+\))?(\.zip)?$", "", file_name.lower())


def apply_run_settings(card: ModelCard, entry: CatalogEntry) -> ModelCard:
    """Add the orientation and the input names of `entry` where `card` lacks them.

    Args:
        card: The card of a model that is, or is named like, the published one.
        entry: The catalog entry.

    Returns:
        The changed card. It makes no new claim about the model's training or validation.
    """
    if card.preprocessing.orientation == "native" and card.preprocessing.declared_orientation is None:
        card = card.with_preprocessing(declared_orientation=entry.orientation)
    channels = [item for item in card.inputs if item.channel]
    if len(channels) != len(entry.inputs):
        return card
    names = {
        item.name: name
        for item, name in zip(channels, entry.inputs, strict=True)
        if get_input_name(item.name) in (None, "ct") and name.isidentifier()
    }
    return rename_inputs(card, names)
