"""Controls for the parameters of a request other than the panel's task, such as training."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import Parameter, get_parameters
from oncoslice.inference.options import InferenceOptions
from oncoslice.panels.form import Form, Section, get_form_key
from oncoslice.scene.application import tr as _


class RequestForm:
    """Adds a control for each parameter of a request, and reads them as the request's fields.

    Args:
        form: The panel's form.
        request_class: The dataclass. Its `InferenceOptions` are omitted, since the panel has them.
        prefix: Prepended to the form keys, which must differ from those of the panel's task.
        keys: By parameter name, the form keys that saved scenes have instead of the derived ones.
        omitted: The names of parameters that the caller sets itself.
    """

    def __init__(
        self,
        form: Form,
        request_class: type,
        prefix: str = "",
        keys: Mapping[str, str] | None = None,
        omitted: Collection[str] = (),
    ) -> None:
        self._form, self._parameters = form, dict[str, Parameter]()
        self._field_names: dict[str, str] = {}
        for name, item in get_parameters(request_class).items():
            if name not in (*omitted, *get_parameters(InferenceOptions)):
                key = (keys or {}).get(name, prefix + get_form_key(item))
                self._parameters[name] = replace(item, name=key, field_name=key)
                self._field_names[name] = item.field_name

    def add_controls(self, section: Section, *names: str) -> None:
        """Add the controls that the form does not have yet.

        Args:
            section: The section to extend.
            *names: The parameters' names. By default, all.
        """
        for name in names or self._parameters:
            section.add_parameter(self._parameters[name])

    def get_fields(self) -> dict[str, Any]:
        """Return the converted values by field name, without those of empty controls.

        Raises:
            InputError: A control's text is invalid.
        """
        fields = {}
        for name, value in self._form.get_arguments(self._parameters).items():
            item = self._parameters[name]
            try:
                fields[self._field_names[name]] = item.convert(value)
            except ValueError as error:
                message = _("Invalid {label} '{value}': expected {expected}.")
                raise InputError(message.format(label=item.label, value=value, expected=error)) from None
        return fields
