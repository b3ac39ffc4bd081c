"""Name mammographic views with the abbreviations of the ACR, such as LCC, RMLO and LMCC."""

import re
from dataclasses import dataclass

import pydicom

PROJECTION_CODES = {
    "CC": ("399162004", "R-10242"),
    "MLO": ("399368009", "R-10226"),
    "ML": ("399260004", "R-10224"),
    "LM": ("399352003", "R-10228"),
    "LMO": ("399099002", "R-10230"),
    "FB": ("399196006", "R-10244"),
    "SIO": ("399188001", "R-102D0"),
    "ISO": ("441555000", "R-40AAA"),
    "XCC": ("399265009", "R-102CF"),
    "XCCL": ("399192008", "R-1024A", "Y-X1770"),
    "XCCM": ("399101009", "R-1024B", "Y-X1771"),
}
"""The SNOMED CT code and the retired codes of each view in DICOM's CID 4014."""
PREFIX_CODES = {"S": ("399055006", "R-102D7"), "M": ("399163009", "R-102D6")}
SUFFIX_CODES = {
    "ID": ("399209000", "R-102D5"),
    "RL": ("399197002", "R-102D3"),
    "RM": ("399226006", "R-102D4"),
    "RS": ("415670009", "R-102C9"),
    "RI": ("414493004", "R-102CA"),
    "CV": ("399161006", "R-102D2"),
    "AT": ("399011000", "R-102D1"),
    "TAN": ("399110001", "R-102C2"),
    "NP": ("442581004", "R-40AB3"),
    "AC": ("441752004", "P2-00161"),
    "IMF": ("442593008", "R-40ABE"),
    "AX": ("442580003", "R-40AB2"),
}
"""With `PREFIX_CODES`, the view modifiers of CID 4015."""
_LATERALITY, _PROJECTION = "(left|right|l|r)", f"({'|'.join(PROJECTION_CODES)})"
_NAME_PATTERNS = (
    f"(?<![a-z]){_LATERALITY}[ _.-]*(s?m?){_PROJECTION}({'|'.join(SUFFIX_CODES)}|)(?![a-z])",
    f"(?<![a-z])(?=[a-z]+[ _.-]+{_LATERALITY}(?![a-z]))(){_PROJECTION}()[ _.-]+[a-z]+",
)


@dataclass(frozen=True)
class View:
    """A view. A part that is unknown is empty."""

    laterality: str = ""
    projection: str = ""
    prefix: str = ""
    suffix: str = ""

    @property
    def name(self) -> str | None:
        """The abbreviation, or `None` if the projection is unknown."""
        return f"{self.laterality}{self.prefix}{self.projection}{self.suffix}" if self.projection else None


def parse_view(name: str) -> tuple[View, str]:
    """Find a view such as `L-CC`, `RMLO` or `mlo_left` in a name.

    Args:
        name: The name of a file or volume.

    Returns:
        The view, and `name` without it, which the views of one exam share.
    """
    for pattern in _NAME_PATTERNS:
        if match := re.search(pattern, name, re.IGNORECASE):
            laterality, prefix, projection, suffix = (group.upper() for group in match.groups())
            return View(laterality[0], projection, prefix, suffix), name.replace(match[0], "")
    return View(), name


def read_view(header: pydicom.Dataset, name: str) -> View:
    """Read the view from the DICOM view code, else from `ViewPosition`, else from a name.

    Args:
        header: The DICOM header, which is empty for other formats.
        name: The name of the file or volume.

    Returns:
        The view. A name that contradicts the header's laterality is ignored.
    """
    items = header.get("ViewCodeSequence") or []
    modifiers = [modifier for item in items for modifier in item.get("ViewModifierCodeSequence") or []]
    codes = {str(item.get("CodeValue")) for item in (*items, *modifiers)}
    projections, prefixes, suffixes = (
        [key for key, values in table.items() if codes.intersection(values)]
        for table in (PROJECTION_CODES, PREFIX_CODES, SUFFIX_CODES)
    )
    laterality = str(header.get("ImageLaterality") or header.get("Laterality") or "").upper()
    laterality = laterality if laterality in ("L", "R", "B") else ""
    position = str(header.get("ViewPosition") or "").upper()
    projections += [position] if position in (*PROJECTION_CODES, *SUFFIX_CODES) else []
    named = next((view for view, _ in map(parse_view, (position, name)) if view.projection), View())
    named = named if laterality in ("", named.laterality) else View()
    if projections:
        return View(laterality or named.laterality, projections[0], "".join(prefixes), "".join(suffixes))
    return named if named.projection else View(laterality)
