"""The ModelRunner panel."""

from typing import Any

from ModelRunnerLib.logic import SAMPLE_MODEL, ModelRunnerLogic
from oncoslice.datasets.sequence_classifier import get_input_name, parse_scan_name
from oncoslice.models.card import Input
from oncoslice.panels.model_chooser import ModelChooser
from oncoslice.panels.task_panel import SegmentationPanel
from oncoslice.panels.train_section import TrainSection
from oncoslice.scene.application import VOLUME, Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.folders import get_parent_folder

INITIAL_SELECTOR_COUNT = 8
"""A scene restores only existing selectors. Further ones are added for a model that needs them."""


class ModelRunnerWidget(SegmentationPanel):
    """Runs any installed model, with a selector for each of its inputs."""

    logic_class = ModelRunnerLogic
    omitted_parameters = ("input",)

    def build(self) -> None:
        """Add ModelRunner's sections."""
        self._keys: list[str] = []
        self._inputs: dict[str, Input] = {}
        self.models = ModelChooser(self, self.add_settings_section(), offers_all=True)
        tooltip = _("Generate an MRI scan and choose a bundled model for it. It is not a real patient.")
        self._section = self.add_inputs_section(_("Load a synthetic patient"), tooltip)
        self._add_selectors(INITIAL_SELECTOR_COUNT)
        self.add_run_sections(_("Segment the scans and measure each segment. Earlier results are kept."))
        self.training = TrainSection(self, "organ=1,2; tumor=2")

    def refresh(self) -> None:
        """Show the selectors of the model's inputs. A scan stays selected only for an input of its name."""
        if (inputs := self._read_inputs()) != self._inputs:
            nodes = {_get_meaning(i): self.form[key] for key, i in self._inputs.items() if key in self.chosen}
            self._inputs, self._previous_primary = inputs, None
            self.chosen -= {*self._keys}
            for key, item in inputs.items():
                self.form[key] = nodes.get(_get_meaning(item))
                self.chosen |= {key} if self.form[key] is not None else set()
        for key in self._keys:
            self.form.set_row_visible(key, key in inputs)
        for key, item in inputs.items():
            caption = "{name}:" if item.required else _("{name} (optional):")
            self.form.fields[key].label.text = caption.format(name=item.name)
        super().refresh()

    def on_restored(self) -> None:
        """A loaded scene's selections belong to its model."""
        self._inputs = self._read_inputs()
        super().on_restored()

    def get_arguments(self) -> dict[str, Any]:
        """Add the selected nodes, by the model's names for them."""
        nodes = {item.name: node for key, item in self._inputs.items() if (node := self.form[key])}
        return super().get_arguments() | {"inputs": nodes}

    def get_validation_error(self) -> str | None:
        """Require an installed model and a volume for each required input."""
        if not self.form["model"]:
            return _("Choose a model, or install one under Details.")
        missing = [item.name for key, item in self._inputs.items() if item.required and not self.form[key]]
        message = _("Choose a volume for {names}.").format(names=", ".join(missing))
        return message if missing else self.models.get_validation_error()

    def suggest_inputs(self) -> dict[str, Node]:
        """Match node names to inputs. The names and folders of one patient's scans differ in nothing else."""
        if not self._inputs:
            return {}
        nodes, (first_key, *other_keys) = self.get_candidate_nodes(*VOLUME), self._inputs
        meanings = {key: get_input_name(item.name) for key, item in self._inputs.items()}

        def find_matches(key: str) -> list[Node]:
            return [n for n in nodes if meanings[key] and _parse_name(n).kind == meanings[key]]

        candidates = find_matches(first_key) or (nodes if len(nodes) == 1 and not other_keys else [None])
        if (first := self.form[first_key] if first_key in self.chosen else candidates[-1]) is None:
            return {}
        suggestions = {first_key: first}
        for key in other_keys:
            matches = [n for n in find_matches(key) if n is not first and _identify(n) == _identify(first)]
            suggestions |= {key: matches[0]} if len(matches) == 1 else {}
        return suggestions

    def use_sample(self, nodes: dict[str, Node]) -> None:
        """Select the sample's model and input."""
        self.form["model"] = SAMPLE_MODEL
        super().use_sample({self._keys[0]: nodes["t1ce"]})

    def _read_inputs(self) -> dict[str, Input]:
        """Return the selected model's inputs by form key."""
        model = self.logic.list_models().get(self.form["model"])
        items = model.card.inputs if model else ()
        self._add_selectors(len(items))
        return dict(zip(self._keys, items, strict=False))

    def _add_selectors(self, count: int) -> None:
        tooltip = _("The scan for this input of the model. The result is on the grid of the first.")
        for index in range(len(self._keys), count):
            self._keys.append(key := f"input_{index}" if index else "input")
            self._section.add_node_selector(key, _("Input"), tooltip, (*VOLUME, "vtkMRMLLabelMapVolumeNode"))
            self.form.node_parameter_keys.add(key)


def _get_meaning(item: Input) -> tuple[str, str]:
    return get_input_name(item.name) or item.name, item.modality


def _parse_name(node: Node) -> Any:
    return parse_scan_name(node.GetName() or "")


def _identify(node: Node) -> tuple[Any, ...]:
    """Return what the scans of one study have in common."""
    name = _parse_name(node)
    return get_parent_folder(node), name.remainder, name.stage
