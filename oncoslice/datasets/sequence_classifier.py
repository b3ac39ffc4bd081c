"""Classification of a scan by its series description, file path or input name.

The patterns match whole words of a name in lower case and without accents. A space in them is optional.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache

MR_SEQUENCES = ("t1ce", "t1", "flair", "t2")
PREOP_PREFIX = "preop_"
"""Starts the name of an input from the pre-operative study."""
UNCORRECTED_PET = "a PET without attenuation correction"
MASK_NAMES = ("seg", "segmentation", "mask", "label", "labels", "gtvt")

_SURGERY = (
    r"op|oper\w*|surg\w*|resect\w*|resek\w*|resec\w*|resez\w*|crani[oe]\w*my|chir\w*|quir\w*|cirug\w*"
    r"|cirurg\w*|crani|exerese|intervent\w*|debulk\w*|excis\w+|[gsn]tr|операц\w*"
)
_SURGERY_QUALIFIER = r"((la|tumou?r|glioma|gbm|brain|partial|(sub )?total|gross|complete|repeat|re|neuro) )*"
_STAGES = {
    "preop": rf"(pre|prae?|before|prior to|vor|avant|voor|przed|pred|antes de|до) {_SURGERY_QUALIFIER}"
    rf"({_SURGERY})|(surgical|surgery|op) plan\w*",
    "postop": rf"(early )?(post?|after|s p|nach|apres|na|po|dopo|tras|после) {_SURGERY_QUALIFIER}"
    rf"({_SURGERY})",
}
_UNRELATED_PRE_POST = (
    r"(pre|post) (rt|xrt|srs|gk|gamma knife|radi\w+|irrad\w+|chemo\w*|treat\w*|therap\w*|tx|biops\w+|bx"
    r"|litt|laser|ablat\w+|embol\w+|shunt|implant\w*|trauma\w*|ictal|mortem|fossa"
    r"|proc\w*|sat|scan|norm\w*|reg\w*|tmz|avastin|proton\w*|hifu)|(grade|who) iv"
)
_AGENT = (
    r"[ck]ontras\w+|contr|gd|gad|gado\w*|gadavist|gadovist|dotarem|dotagraf|clariscan|cyclolux|artirem"
    r"|magnevist|magnescope|multi hance|pro hance|omniscan|optimark|elucirem|vueway|primovist|eovist|dtpa"
    r"|dota|gbca|km|mdc|ce|cm(?<!\d cm)(?<!\dcm)|cte|civ|iv|inj|inje[ck]\w+|enh|enhanced|varjoaine\w*"
    r"|tehoste\w*|контраст\w*|ку|σκιαγραφ\w*"
)
_AGENT_ABBREVIATION = r"c|k|g|con|cont|mc|kl|pdc"
"""These are ambiguous, and count only next to a sign or a preposition."""
_WITHOUT = (
    r"w o|without|w out|non?|not|pre|prae?|before|prior to|ohne|vor|sans|avant|sin|antes de|senza|prima del"
    r"|sem|zonder|voor|utan|fore|uden|uten|ilman|bez|przed|pred|fara|без|до|χωρισ"
    r"|keine?|nicht|geen|ingen|pas de"
)
_WITH = r"with|w|post?|after|mit|nach|avec|apres|con|com|dopo|met|na|med|efter|po|z|cu|m|c"
_FILLER = r"((i v|de|di|do|du|of|produit|medio|meio|mezzo|srodka|podaniem|podania|any) )*"
_CONTRAST = {
    None: r"(w wo|wo w|w w o|w o w|with (and )?without|without (and )?with|pre (and )?post"
    r"|sans et avec|ohne (und )?mit|sin y con|senza e con)"
    rf"( ({_AGENT}|c))?",
    False: rf"({_WITHOUT}) {_FILLER}({_AGENT}|{_AGENT_ABBREVIATION})|([ouv]|ss)\s({_AGENT}|c|k)|s\sc"
    rf"|s contraste|smdc|kontrastsiz|({_AGENT}) (free|frei|none|nelkul)|nativ\w*|natyw\w*|natif|nat"
    r"|натив\w*|plain|unenhanced|simple|basale?|blanco|nc",
    True: rf"n\skm|({_WITH})\s({_AGENT_ABBREVIATION})|post (c|con|cont)|(({_WITH}) )?({_AGENT})\d*"
    rf"|\+ ({_AGENT_ABBREVIATION})|({_AGENT_ABBREVIATION}) \+|(?<=t1\s)c|pg|with(?=\s*$)",
}
_LONE_NEGATION = (
    r"(w o|without|ohne|sans|senza|sin|sem|zonder|utan|bez)(?!\s+(fs|fat|fett|sat|sp[ai]+r|mt|flow|fc))"
)
_MASK = r"seg\d*|segm|segmentations?|masks?|labels?|labelmap|gt|truth|gtvt?|[ad]seg|probseg|synthseg"
_TUMOR = r"tumou?r\w*|lesions?|glioma|gbm|gtvt?"
_ANATOMY = r"brain\w*|head\w*|cerebr\w+"
_OTHER_STRUCTURE = (
    r"skull\w*|bet|\w*strip\w*|ventri\w+|cavit\w+|resection\w*|rc|csf|[wg]m|(white|gr[ae]y) matter|tissues?"
    r"|icv|intracranial|bone|skin|body|face|deface\w*|eyes?|vessels?|atlas|aparc|[ad]seg|probseg|synthseg"
    r"|hippoc\w+|cerebell\w+|brain stem|foreground|background|fov|air|o?edema|ctv|ptv|oar"
)
_EXCLUSIONS = {
    "a localizer": r"loc|locali[sz]\w+|\w*scout|survey|topogram\w*|surview|scanogram|reperage|3 pl(ane)?"
    r"|calibration|cal",
    "a projection": r"m[ni]?ip|minip",
    "a report or a fused image": r"dose (report|info|record|summary)|patient protocol|screen (save|shot)"
    r"|fused",
    UNCORRECTED_PET: r"nac|no ac|non ac|uncorrected|non? corrected",
    "a subtraction": r"sub|subs|subt|su[bs]tr\w*|soustr\w+|sottr\w+|resta|minus",
    "a diffusion image": r"dwi|dti|adc|diff|diffusion|difusion|trace\w?|b 1000",
    "a perfusion or functional image": r"dsc|dce|perf|perfusion\w*|pwi|p?c?asl|dyn|dynamic|r?cb[vf]"
    r"|bold|fmri",
    "an angiogram": r"tof|mra|mrv|angio\w*",
    "a parameter map": r"f?maps?|b[01]|field map\w*|mapping|relaxometry|inv [12]|rho",
    "a susceptibility-weighted image": r"swip?|swan|veno bold|qsm",
    "a T2*-weighted image": r"t2 (\*|star|s(?=\s*$)|etoile|stern)|ha?emo|ha?emosid\w+|medic|merge|mpgr",
    "a STIR or double inversion recovery image": r"stir|dir(?=\s*$)|(?<=3d\s)dir|(?<=spc\s)dir",
    "a proton density or dual-echo image": r"pdw?(?!\s\d)|proton density|dual echo",
}
_HEAD = r"brain\w*|head\w*|skull|cran\w+|kopf|schadel|(ge)?hirn|cerebr\w+|cerveau|encef\w+|enceph\w+"
_OTHER_REGION = (
    r"([ctls]|ls|tl|whole) spine|spine|spinal|[ctl] sp|lumba\w+|lomba\w+|lumbo\w+|cervical\w*|thora\w+"
    r"|sacr\w+|[hbl]ws|[clt]wk|wirbel\w+|rachi\w+|columna|colonna|coluna|myelon|cord|neck|hals|cuello|collo"
    r"|chest|breast|mamma|cardiac|heart|liver|leber|abd|abdom\w+|pelvi\w+|becken|prostat\w+|knee|knie|genou"
    r"|shoulder|hip|ankle|foot|wrist|elbow|thigh|extremity|plexus|tmj|orbit\w*|pituitary|sella"
    r"|dorsale?|hypophys\w+|ia[cm]s?"
)
_BALANCED = r"ciss|ci3d|fiesta( c)?|trufi|b ffe|balanced"
_T1_PRODUCTS = r"mp2?rage|mp\srage|(ir )?f?spgr|bravo"
_FLAIR = r"flair|t2 f|dark fluid|da fl|fluid attenuated"
_GRADIENT_ECHO = r"gre?|ffe|fe|fl[23]d\w*|flash|grad\w*|eg"
_VOLUMETRIC = rf"3 d|space?|spc\w*|cube|vista|brain view|mvox|iso|vibe|tfl\w*|{_T1_PRODUCTS}"
_MODALITIES = {"ct": r"cta?|ct res", "pet": r"pet|pt|suv(bw)?"}
_CORRECTED_PET = r"(ct )?ac"


@dataclass(frozen=True)
class ParsedScanName:
    """The properties of a scan or mask that its name states.

    Attributes:
        kind: One of `MR_SEQUENCES`, "ct", "pet", "mask" (a tumor mask) or "other_mask". None if unknown.
        has_contrast: Whether a contrast agent was given. None if the name does not say.
        stage: "preop", "postop" or None.
        exclusion: The type of image, such as "a subtraction", if it is none that a task takes.
        is_brain: False for another body part or a part of the head only. None if the name does not say.
        modalities: Which of "ct" and "pet" the name mentions.
        remainder: The words that were not interpreted. The scans of one patient tend to share them.
        has_time_point: Whether "pre" or "post" stands beside a name such as "t1ce", so is not about contrast.
        is_3d: Whether the name is that of a volumetric acquisition.
        is_axial: Whether the name states the axial plane.
        is_balanced: Whether it is that of a balanced steady-state sequence, which has a short echo time.
    """

    kind: str | None
    has_contrast: bool | None
    stage: str | None
    exclusion: str | None
    is_brain: bool | None
    modalities: frozenset[str]
    remainder: tuple[str, ...]
    has_time_point: bool
    is_3d: bool
    is_axial: bool
    is_balanced: bool


@lru_cache(maxsize=4096)
def parse_scan_name(
    name: str, *, is_path: bool = False, is_mask: bool = False, time_points: bool = False
) -> ParsedScanName:
    """Classify a series description or a file path.

    Args:
        name: The description, or the path below the case directory without its extension.
        is_path: Whether `name` is a path. There, "pre" or "post" before the sequence is a time point.
        is_mask: Whether the data is known to be a mask.
        time_points: Read every lone "pre" and "post" as a time point. See `ParsedScanName.has_time_point`.

    Returns:
        What `name` states.
    """
    words = _Words(_normalize(name, is_path))
    is_3d, is_axial = words.contains(_VOLUMETRIC), words.contains(r"ax|axi\w+|tra|transv\w+|assiale")
    is_balanced = words.remove(_BALANCED)
    stages = {stage for stage, pattern in _STAGES.items() if words.remove(pattern)}
    words.remove(_UNRELATED_PRE_POST)
    is_tumor = words.contains(_TUMOR)
    is_other_structure = words.contains(_OTHER_STRUCTURE) or (words.contains(_ANATOMY) and not is_tumor)
    is_mask = words.remove(_MASK) or is_mask
    is_head, is_other_region = words.contains(_HEAD), words.remove(_OTHER_REGION)
    is_brain = False if is_balanced or (is_other_region and not is_head) else is_head or None
    exclusions = [title for title, pattern in _EXCLUSIONS.items() if words.remove(pattern)]

    statements = {key for key, pattern in _CONTRAST.items() if words.remove(pattern)}
    is_t1ce = words.contains("t1ce")
    has_time_point = is_t1ce and words.contains("pre|post")
    for word, stage in (("pre", "preop"), ("post", "postop")):
        is_prefix = rf"{word}(?=\s.*(?<!\S)(t[12]|flair|{_T1_PRODUCTS}|/)(?!\S))"
        is_time_point = is_t1ce or time_points or is_mask
        if (is_time_point and words.remove(word)) or (is_path and words.remove(is_prefix)):
            stages.add(stage)
    statements |= {False} if words.remove(r"pre\d?|prae?|(?<=t1\s)n") else set()
    statements |= {True} if words.remove(r"post\d?|pos") or is_t1ce else set()
    statements |= {False} if words.remove(_LONE_NEGATION) and not statements else set()
    has_contrast = False if False in statements else True if True in statements else None

    is_t1 = words.remove("t1ce|t1") | words.contains(_T1_PRODUCTS)
    is_flair, is_t2 = words.remove(_FLAIR), words.remove("(hr )?t2")
    if is_t2 and not (is_flair or is_balanced) and words.contains(_GRADIENT_ECHO):
        exclusions.append("a T2*-weighted image")
    modalities = frozenset(key for key, pattern in _MODALITIES.items() if words.remove(pattern))
    if "ct" in modalities and "an angiogram" in exclusions:
        exclusions.remove("an angiogram")
    if not (is_t1 or is_t2 or is_flair) and words.remove(_CORRECTED_PET) and not modalities:
        modalities = frozenset({"pet"})
    words.remove(r"w|weighted|\+|/")

    kind: str | None
    if is_mask:
        kind, exclusions = "other_mask" if is_other_structure else "mask", []
    elif exclusions:
        kind = None
    elif is_t1 and "ct" not in modalities:  # A T1 FLAIR is a T1.
        kind = "t1ce" if has_contrast else "t1"
    elif (is_flair or is_t2) and "ct" not in modalities:
        kind = "flair" if is_flair else "t2"
    else:
        kind = next(iter(modalities)) if len(modalities) == 1 else None
        if is_path and not modalities and has_contrast is False:
            kind = "t1"
    return ParsedScanName(
        kind=kind,
        has_contrast=has_contrast,
        stage=stages.pop() if len(stages) == 1 else None,
        exclusion=next(iter(exclusions), None),
        is_brain=is_brain,
        modalities=modalities,
        remainder=tuple(words.text.split()),
        has_time_point=has_time_point,
        is_3d=is_3d,
        is_axial=is_axial,
        is_balanced=is_balanced,
    )


def parse_node_name(name: str, is_mask: bool = False, time_points: bool = False) -> ParsedScanName:
    """Apply `parse_scan_name` to a Slicer node's name: "NUMBER: DESCRIPTION" for DICOM, else a file name.

    Args:
        name: The node's name.
        is_mask: Whether the node is known to be a mask.
        time_points: See `parse_scan_name`.

    Returns:
        What `name` states.
    """
    is_path = not re.match(r"\d+: ", name)
    return parse_scan_name(name, is_path=is_path, is_mask=is_mask, time_points=time_points)


@lru_cache(maxsize=4096)
def get_input_name(name: str) -> str | None:
    """Return the standard name of the input that `name` is a spelling of: "t1ce" for "T1-Gd" or "t1post".

    Args:
        name: A model's input, a column heading, or the part of a file name that follows the case name.

    Returns:
        One of `MR_SEQUENCES`, "ct", "pet", "brain", "preop_t1ce" or "preop_mask". None if `name` says
        more: "t2_sag" and "t2_ax" may be two inputs of one model.
    """
    letters = re.sub(r"[\W_]", "", name.casefold())
    if re.fullmatch(r"brain(mask)?", letters):
        return "brain"
    if re.fullmatch(r"preop(mask|seg|tumou?r)", letters):
        return "preop_mask"
    parsed = parse_scan_name(name, is_path=True)
    if letters in ("ac", "ctac"):
        return None
    if parsed.remainder and "(" in name:
        return get_input_name(re.sub(r"\(.*?(\)|$)", "", name))
    if parsed.remainder or parsed.is_brain is not None or parsed.kind in (None, "mask", "other_mask"):
        return None
    if parsed.stage:
        return "preop_t1ce" if parsed.kind == "t1ce" and letters.startswith("preop") else None
    if parsed.kind in ("t1", "t1ce"):
        is_single = letters.count("t1") == 1 and not re.search("flair|t2", letters) and not parsed.modalities
        return parsed.kind if is_single else None
    is_single = len(parsed.modalities) == (parsed.kind in _MODALITIES) and letters.count("t2") < 2
    return parsed.kind if parsed.has_contrast is None and is_single else None


def expand_minus_signs(name: str) -> str:
    """Spell out "C-" and "-Gd", so that the negation survives the removal of punctuation.

    Args:
        name: A scan's name or description.

    Returns:
        `name` with each negated agent replaced by " without contrast ".
    """
    agent = r"(?:c|ce|k|km|gd|gad|gado|mdc|contrast)"
    pattern = rf"(?<![a-z]){agent} ?(?:-(?![a-z0-9])(?! \w)|\(-\))|(?<![a-z]){agent}-(?= )|\(-\) ?{agent}"
    return re.sub(rf"(?i){pattern}|(?<![a-z0-9/-])-{agent}(?![a-z0-9])", " without contrast ", name)


def _normalize(name: str, is_path: bool) -> str:
    """Split `name` into lower-case words without accents. Only "+", "*" and a path's "/" remain as signs."""
    text = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", name).casefold())
    text = re.sub(r"[\u0300-\u036f]", "", text).translate(str.maketrans("\u2212\u2013\u0131\u00f8", "--io"))
    if is_path:  # BIDS entities, and subject numbers.
        text = re.sub(r"(?<![a-z])ses-(pre|post)(op[a-z]*)?(?![a-z])", r"\1op", text)
        text = re.sub(r"(?<![a-z])(?:acq|ce)-(pre|post|no)(?:ne)?(?![a-z])", r"\1 contrast", text)
        text = re.sub(r"(?<![a-z])(sub(?=-(?!t1)|[_ ]\d)|ses(?=-)).", r"\1x", text).replace("/", " \0 ")
    else:
        text = re.sub(r"post ?- ?pre(?![a-z])", " subtraction ", text)
        text = re.sub(r"(?<=t1)-c(?![a-z0-9])", " -c", re.sub(r"\bw/\s*$", "with", text))
        text = re.sub(r"(?<![a-z0-9])s/(?!p)", "sin ", text)
    text = expand_minus_signs(re.sub(r"\+/?-\s?(c|gd|gad|km)?(?![a-z])", " ", text))
    t1ce = r"t1[-_ ]?w?[-_ ]?ce|t1w?(?:c|gd|gad)|ce-?t1w?|ct1w?"
    text = re.sub(rf"(?<![a-z])(pre|post|preop|postop)?(?:{t1ce})(?![a-z0-9])", r" \1 t1ce ", text)
    prefix = r"[23]d|ax|sag|cor|tra|hr|fs|mri?|gd|pre|post|preop|postop|[sedrv](?=t[12]w)"
    text = re.sub(rf"(?<![a-z])({prefix})?(t[12])(?!\d(?!d)|ce )(?:w(?!o|ith|ei))?", _split_weighting, text)
    text = re.sub(
        r"flair|mp2?rage|f?spgr|mask\b|[+*]|(?<![a-z0-9])[23]d|(?<![a-z])fs(?=p[or]|g[ad]|km)",
        r" \g<0> ",
        text,
    )
    return " ".join(re.sub(r"[^\w+*\0]|_", " ", text).replace("\0", "/").split())


def _split_weighting(match: re.Match[str]) -> str:
    prefix = match[1] or ""
    return f" {prefix if len(prefix) > 1 else ''} {match[2]} "


@dataclass
class _Words:
    """The words of a name that have not been interpreted yet."""

    text: str

    def contains(self, pattern: str) -> bool:
        return bool(_compile_words(pattern).search(self.text))

    def remove(self, pattern: str) -> bool:
        """Remove every match of `pattern`, and return whether there was one."""
        self.text, match_count = _compile_words(pattern).subn("", self.text)
        return match_count > 0


@cache
def _compile_words(pattern: str) -> re.Pattern[str]:
    optional_spaces = re.sub(
        r"\(\?<[!=].*?\)| ", lambda match: " ?" if match[0] == " " else match[0], pattern
    )
    return re.compile(rf"(?<!\S)(?:{optional_spaces})(?!\S)")
