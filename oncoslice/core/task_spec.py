"""The declaration of a task, from which commands, cohorts, logic classes, forms and the Python API derive.

A task's inputs and options are declared on the fields of its request (see `oncoslice.parameters`).
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast

from oncoslice.core.errors import InputError

type ParameterKind = Literal[
    "image", "mask", "flag", "choice", "integer", "number", "text", "path", "model", "point", "box"
]
METADATA_KEY = "parameter"
PLACEHOLDER_KEY = "placeholder"
"""True in the settings of a cohort's empty, unmeasured result that a reviewer is to outline."""
UNIT_DECIMALS = {"mL": 2, "mm": 1, "mm²": 0, "%": 1, "g": 1}
POSITION_KEYS = ("r_mm", "a_mm", "s_mm")


@dataclass(frozen=True)
class Parameter:
    """An input or option, as users see it.

    Attributes:
        kind: The type of value. Images and masks are a case's inputs, and all other kinds are options.
        label: The caption in a form.
        help: The help text and the tooltip, as sentences.
        name: The keyword, case-list column and form key, and the flag's name. By default, the field's name.
        field_name: The request's field.
        default: The value when the user gives none.
        required: Whether a value must be given.
        choices: The label of each allowed value.
        multiple: Whether the value is a list. The flag is then repeatable, and text is split at semicolons.
        named: Whether the items are `NAME=VALUE` pairs, which the field stores as a mapping.
        positional: Whether the command takes the value without a flag.
        nargs: The number of values after one flag, as in argparse.
        metavar: The value's placeholder in the command's help.
        exclusive: Whether it cannot be combined with the task's other exclusive options.
        inverted: Whether the field is the negation of the flag.
        per_case: Whether a case list may set the option for each case. Flags never are.
        advanced: Whether a form shows the option in its collapsed section.
        modality: The modality of an input, if its name does not imply one.
        is_reference: Whether the segmentation is on the grid of this input.
        order_entry: For flags whose mutual order matters: the list option that records it, which has no
            flag of its own, and the entry that each use of this flag appends to it.
        parse: Converts one item of text from a command line or a case list. Raises `ValueError`.
        convert: Converts the user's value to the field's. Raises `ValueError` with the expected form.
    """

    kind: ParameterKind
    label: str
    help: str
    name: str = ""
    field_name: str = ""
    default: Any = None
    required: bool = False
    choices: Mapping[str, str] = field(default_factory=dict)
    multiple: bool = False
    named: bool = False
    positional: bool = False
    nargs: int | str | None = None
    metavar: str | None = None
    exclusive: bool = False
    inverted: bool = False
    per_case: bool = True
    advanced: bool = False
    modality: str | None = None
    is_reference: bool = False
    order_entry: tuple[str, str] | None = None
    parse: Callable[[str], Any] = str
    convert: Callable[[Any], Any] = lambda value: value

    @property
    def is_input(self) -> bool:
        """Whether the value is one of a case's images or masks."""
        return self.kind in ("image", "mask")

    @property
    def flag(self) -> str:
        """The command-line flag, or the placeholder of a positional argument."""
        return str(self.metavar) if self.positional else f"--{self.name.replace('_', '-')}"


@dataclass(frozen=True)
class Measurement:
    """A value of `Result.measurements`.

    Attributes:
        key: Its key, with dots between nested keys, as in the columns of `cohort.csv`.
        label: Its caption.
        unit: Its unit, if it has one.
        review_message: If set, a true or nonzero value flags a cohort's case with this message.
        in_table: Whether a cohort's table has columns for it.
        decimals: The number of decimals to display. By default, that of its unit in `UNIT_DECIMALS`.
        is_primary: Whether a cohort's page shows it for each case and group, and charts it.
        description: Its definition in the data dictionary, as a sentence.
    """

    key: str
    label: str
    unit: str = ""
    review_message: str | None = None
    in_table: bool = True
    decimals: int | None = None
    is_primary: bool = False
    description: str = ""

    @property
    def heading(self) -> str:
        """The label, with the unit in parentheses."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def display_decimals(self) -> int | None:
        """The number of decimals to display, or `None` for three significant digits."""
        return UNIT_DECIMALS.get(self.unit) if self.decimals is None else self.decimals


def declare_position(key: str = "") -> tuple[Measurement, ...]:
    """Declare the columns of a position, to which a click on a table's row moves the views.

    Args:
        key: The key of a list `[R, A, S]` in millimeters. Without it, the keys are `POSITION_KEYS`.

    Returns:
        The three columns.
    """
    axes = zip(POSITION_KEYS, ("right", "anterior", "superior"), strict=True)
    return tuple(
        Measurement(f"{key}.{name}".lstrip("."), name[0].upper(), "mm", description=f"Positive is {axis}.")
        for name, axis in axes
    )


@dataclass(frozen=True)
class LongTable:
    """A cohort's table with a row for each lesion, image or other item of each case.

    Attributes:
        name: The name of its CSV file and worksheet.
        title: Its caption.
        key: The key in `Result.measurements` of a list of dictionaries, with dots between nested keys.
        columns: The values to take from each dictionary. A missing one is an empty cell.
    """

    name: str
    title: str
    key: str
    columns: tuple[Measurement, ...]


@dataclass(frozen=True)
class Method:
    """A part of a cohort's methods paragraph.

    Attributes:
        text: Sentences in the past tense.
        citations: The full reference of each source. Their numbers are appended to `text`.
        applies: Whether it was used for a case, given the content of the case's `report.json`.
    """

    text: str
    citations: tuple[str, ...] = ()
    applies: Callable[[Mapping[str, Any]], Any] = lambda report: True


@dataclass(frozen=True)
class TaskSpec[R]:
    """A task. Functions are named as `module:function`, so that only their callers import them.

    Attributes:
        name: The name of the command, which results, models and cohorts also store.
        summary: One sentence for the command's help.
        request_class: The frozen dataclass whose fields declare the inputs and options.
        measurements: The values that the task reports.
        has_segmentation: Whether its results have a segmentation to export and review.
        keep_overlaps: Whether overlapping segments of an edited result are measured in full.
        remeasure: The function from an `EditedResult` to its `Result`.
        warm_up: The function that an idle worker imports, if it is not the request's runner.
        demo: The function that generates data in a directory and returns a request for it.
        demo_title: The heading of the demo's output.
        command: The command that runs the task, in cohorts too, if the task has none of its own.
        model_modalities: The sets of input modalities with which another task's model also serves this one.
        always_hashed: The options that the first release hashed even at their defaults. Never extend it.
        excluded: The names of declared options that this task does not offer.
        extra_options: A dataclass that declares options which are not fields of the request.
        create_request: Creates the request from its fields and `extra_options`, all as keywords.
        cohort_arguments: Values of undeclared request fields for every case of a cohort.
        stratify_by: The measurement, such as the stage, whose values a cohort's summaries never pool.
        flags_outliers: Whether a primary measurement far from those of its stratum flags a cohort's case.
        long_tables: A cohort's tables with several rows for each case.
        methods: The task's part of a cohort's methods paragraph.
        case_settings: The keys of `Result.settings` that describe one case, which that paragraph omits.
        cohort_tables: The function from a list of `CohortCase` to further tables by file name.
        cohort_figures: The function from a list of `CohortCase` to a list of further figures.
    """

    name: str
    summary: str
    request_class: type[R]
    measurements: tuple[Measurement, ...] = ()
    has_segmentation: bool = False
    keep_overlaps: bool = False
    remeasure: str | None = None
    warm_up: str | None = None
    demo: str | None = None
    demo_title: str = ""
    command: str | None = None
    model_modalities: tuple[tuple[str, ...], ...] = ()
    always_hashed: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    extra_options: type | None = None
    create_request: Callable[..., R] | None = None
    cohort_arguments: Mapping[str, Any] = field(default_factory=dict)
    stratify_by: str | None = None
    flags_outliers: bool = True
    long_tables: tuple[LongTable, ...] = ()
    methods: tuple[Method, ...] = ()
    case_settings: tuple[str, ...] = ()
    cohort_tables: str | None = None
    cohort_figures: str | None = None

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The inputs and options by name, in the order of the request's fields."""
        own = {
            name: item
            for name, item in get_parameters(self.request_class).items()
            if name not in self.excluded
        }
        return own | get_parameters(self.extra_options)

    @property
    def inputs(self) -> dict[str, Parameter]:
        """The images and masks of one case. A task that has any can run as a cohort."""
        return {name: item for name, item in self.parameters.items() if item.is_input}

    @property
    def options(self) -> dict[str, Parameter]:
        """The parameters that are not inputs."""
        return {name: item for name, item in self.parameters.items() if not item.is_input}

    @property
    def undeclared_fields(self) -> set[str]:
        """The request's fields that are not parameters, such as `output` and the option groups."""
        return set(_list_undeclared_fields(self.request_class))

    def select_hashed_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Select the settings that identify a cohort's result.

        An option at its default is omitted, unless it is in `always_hashed`, so adding one recomputes no
        finished case.

        Args:
            settings: The values by option name.

        Returns:
            The selected settings. A model's value is `None`: it is identified by its content instead.
        """
        options = self.options
        return {
            name: None if options[name].kind == "model" else value
            for name, value in settings.items()
            if name in self.always_hashed or value != options[name].default
        }

    def get_measurement(self, column: str) -> Measurement | None:
        """Look up the measurement of a table column.

        Args:
            column: The column's name, with dots between nested keys.

        Returns:
            The measurement whose key is `column`, else the one that `column` is nested in, else `None`.
        """
        while column and column not in self._measurements_by_key:
            column = column.rpartition(".")[0]
        return self._measurements_by_key.get(column)

    @cached_property
    def _measurements_by_key(self) -> dict[str, Measurement]:
        return {item.key: item for item in self.measurements}

    def build_request(
        self,
        values: Mapping[str, Any],
        *,
        is_opaque: Callable[[Any], bool] = lambda _: False,
        use_flags: bool = False,
    ) -> R:
        """Check and convert the values that a user gave, with coordinates in RAS.

        Args:
            values: By parameter name or field name. `None` selects the default. The values of fields that
                declare no parameter are passed on unchanged.
            is_opaque: Identifies values that the caller converts later, such as Slicer's nodes.
            use_flags: Whether error messages name command-line flags.

        Returns:
            The request.

        Raises:
            InputError: A name is unknown, a required value is missing, or a value is invalid.
        """
        arguments = {}
        for item, name in self._match_names(values, self.parameters, self.undeclared_fields):
            value = values[name]
            value = value if is_opaque(value) else _convert_value(item, name, value, use_flags)
            arguments[item.field_name] = not value if item.inverted and name == item.name else value
        parameters = self.parameters
        for item in parameters.values():
            if item.required and item.field_name not in arguments:
                raise InputError(f"{item.label} is missing: {self.name} requires {item.field_name}.")
        exclusive = [
            item.name for item in parameters.values() if item.exclusive and arguments.get(item.field_name)
        ]
        if len(exclusive) > 1:
            raise InputError(f"Give either {' or '.join(exclusive)}, not both.")
        arguments = {name: values[name] for name in self.undeclared_fields & values.keys()} | arguments
        return (self.create_request or self.request_class)(**_nest_groups(self.request_class, arguments))

    def normalize_options(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert options to the form that the command line parses, so that cohorts hash alike.

        Args:
            values: The options as the caller gave them. Points and boxes are in RAS millimeters.

        Returns:
            The options by parameter name.

        Raises:
            InputError: A name is unknown or a value is invalid.
        """
        options = {}
        for item, name in self._match_names(values, self.options):
            original = values[name]
            value = _convert_value(item, name, original)
            if item.kind == "point":
                points = original.split(";") if isinstance(original, str) else original
                is_text = all(isinstance(point, str) for point in points)
                texts = points if is_text else map(_format_ras, value if item.multiple else [value])
                texts = [text.strip() for text in texts if text.strip()]
                value = texts if item.multiple else texts[0]
            elif item.kind == "box":  # Text is hashed as it is, and a `Box` may be rotated.
                is_final = isinstance(original, str) or value is original
                value = original if is_final else _format_ras((*value.center, *value.size))
            elif item.multiple:
                value = list(value)
            elif item.kind == "number":
                value = float(value)
            options[item.name] = not value if item.inverted and name != item.name else value
        return options

    def _match_names(
        self, values: Mapping[str, Any], parameters: Mapping[str, Parameter], other_names: Iterable[str] = ()
    ) -> Iterator[tuple[Parameter, str]]:
        """Yield each parameter that has a value, with the name under which it was given."""
        known = {*parameters, *(item.field_name for item in parameters.values()), *other_names}
        if unknown := sorted(values.keys() - known):
            raise InputError(
                f"{self.name} has no option '{unknown[0]}'. Expected one of {', '.join(parameters)}."
            )
        for item in parameters.values():
            names = [name for name in {item.name, item.field_name} if values.get(name) is not None]
            if len(names) > 1:
                raise InputError(f"Give either {item.name} or {item.field_name}, not both.")
            yield from ((item, name) for name in names)


def _format_ras(lps: tuple[float, ...]) -> str:
    return ",".join(f"{number + 0:.15g}" for number in (-lps[0], -lps[1], *lps[2:]))


def _convert_value(parameter: Parameter, name: str, value: Any, use_flag: bool = False) -> Any:
    try:
        return parameter.convert(value)
    except ValueError as error:
        text = repr(value) if len(repr(value)) < 80 else f"of type {type(value).__name__}"
        raise InputError(
            f"Invalid {parameter.flag if use_flag else name} {text}: expected {error}."
        ) from None


def _list_undeclared_fields(cls: Any) -> Iterator[str]:
    for item in fields(cls):
        declared = item.metadata.get(METADATA_KEY)
        if not isinstance(declared, Parameter):
            yield from [item.name, *(_list_undeclared_fields(declared) if declared else ())]


def _nest_groups(cls: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with the members of each option group of `cls` moved into an instance of it."""
    for item in fields(cls):
        if isinstance(group := item.metadata.get(METADATA_KEY), type):
            arguments = _nest_groups(group, arguments)
            members = {f.name: arguments.pop(f.name) for f in fields(group) if f.name in arguments}
            if not isinstance(base := arguments.get(item.name), group | None):
                raise InputError(f"Invalid {item.name} {base!r}: expected {group.__name__}.")
            arguments[item.name] = group(**members) if base is None else replace(cast(Any, base), **members)
    return arguments


def get_parameters(request_class: Any) -> dict[str, Parameter]:
    """Return the parameters that a dataclass and its option groups declare.

    Args:
        request_class: The dataclass. Any other value has no parameters.

    Returns:
        The parameters by name.
    """
    parameters = {}
    items = fields(request_class) if is_dataclass(request_class) else ()
    for item in sorted(items, key=lambda item: item.kw_only is True):
        declared = item.metadata.get(METADATA_KEY)
        if isinstance(declared, Parameter):
            name = declared.name or item.name
            parameters[name] = replace(declared, name=name, field_name=item.name)
        elif declared is not None:
            parameters |= get_parameters(declared)
    return parameters
