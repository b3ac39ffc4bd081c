"""The views of a blur result in the scene, each with a volume, a heat map and a segmentation."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import SimpleITK as sitk

from MammoBlurLib import hanging
from oncoslice.blur.outputs import NOT_MEASURED, create_blur_segmentation
from oncoslice.blur.request import BlurRequest
from oncoslice.core.deidentification import decode_paths, encode_paths, is_non_dicom_file
from oncoslice.core.errors import InputError
from oncoslice.imaging.geometry import Grid
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Steps
from oncoslice.panels.worker import run_task_steps
from oncoslice.scene import views
from oncoslice.scene.application import VOLUME, Node, get_nodes
from oncoslice.scene.folders import add_nodes, get_parent_folder
from oncoslice.scene.inputs import add_inputs
from oncoslice.scene.results import OUTPUT, SceneResult
from oncoslice.scene.segmentations import create_segmentation_node, get_model_tags
from oncoslice.scene.volumes import read_volume_node

SOURCES, REGIONS = "OncoSlice.Blur.Sources", "OncoSlice.Blur.Regions"
MIN_VISIBLE_PROBABILITY = 0.1
"""Lower probabilities are left transparent."""
HEAT_MAP_OPACITY = 0.3


def get_mammogram_nodes() -> list[Node]:
    """Return the single-slice volumes in the scene that are not results."""
    nodes = [node for node in get_nodes(*VOLUME) if node.GetImageData() and not node.GetAttribute(OUTPUT)]
    return [node for node in nodes if node.GetImageData().GetDimensions()[2] == 1]


def get_exam_nodes(volume: Node) -> list[Node]:
    """Return the mammograms in the same study or folder of the Data module as `volume`."""
    return [
        node for node in get_mammogram_nodes() if get_parent_folder(node) == get_parent_folder(volume)
    ] or [volume]


class _Rows(dict[str, dict[str, Any]]):
    """Rows by view name. A view with a pseudonym is also found under the name of its volume node."""

    resolve_name: Callable[[str], str]

    def __missing__(self, name: str) -> dict[str, Any]:
        if (resolved := self.resolve_name(name)) not in self:
            raise KeyError(name)
        return self[resolved]


class Exam(SceneResult):
    """A blur result. Views are identified by their name in its table."""

    def store_sources(self, sources: Mapping[str, Node | Path], model: str | None, identifiers: bool) -> None:
        """Record what is needed to compute the views again, and set up their heat maps.

        Args:
            sources: Each view's volume node or file, by name.
            model: The model that the request named.
            identifiers: Whether paths of DICOM files may be stored as plain text.
        """
        files = {name: source for name, source in sources.items() if isinstance(source, Path)}
        stores_plain_paths = identifiers or all(map(is_non_dicom_file, files.values()))
        stored = map(str, files.values()) if stores_plain_paths else encode_paths(files.values())
        paths = dict.fromkeys(sources) | dict(zip(files, stored, strict=True))
        self.node.SetAttribute(
            SOURCES, json.dumps({"paths": paths, "model": model, "identifiers": identifiers})
        )
        for name, source in sources.items():
            if not isinstance(source, Path):
                self.node.SetNodeReferenceID(self._get_role("volume", name), source.GetID())
        for name in self.rows:
            display = self.heat_map(name).GetDisplayNode()
            display.SetAndObserveColorNodeID("vtkMRMLColorTableNodeIron")
            display.AutoWindowLevelOff()
            display.SetWindowLevelMinMax(-0.6, 1.3)
            display.SetThreshold(MIN_VISIBLE_PROBABILITY, 2)
            display.ApplyThresholdOn()
            if self.segmentation is not None:
                self._register_regions(name, self.segmentation)

    @property
    def rows(self) -> dict[str, dict[str, Any]]:
        """The measurements of the classified views by name, the most blurred first."""
        rows = _Rows({row["file"]: row for row in self.measurements["images"] if row["status"] == "ok"})
        rows.resolve_name = self._resolve_name
        return rows

    def heat_map(self, name: str) -> Node:
        """Get a view's blur probabilities.

        Args:
            name: The view's name.

        Returns:
            The volume node.

        Raises:
            InputError: The view was not classified, or the node was removed.
        """
        if self._resolve_name(name) not in self.rows:
            raise InputError(f"'{name}' was not classified in this result.")
        if (node := self.node.GetNodeReference(f"OncoSlice.map.{self.rows[name]['map']}")) is None:
            raise InputError(f"The heat map of '{name}' is no longer in the scene.")
        return node

    def get_volume(self, name: str) -> Node | None:
        """Return the volume node of the view `name`, if it is in the scene."""
        return self.node.GetNodeReference(self._get_role("volume", name))

    def regions(self, name: str) -> Node | None:
        """Return the segmentation of the view `name`. A view from a file has none until it is shown."""
        return self.node.GetNodeReference(self._get_role("regions", name))

    def build_request(self, *names: str, **changes: Any) -> BlurRequest:
        """Return the request for the views `names` (by default, all), with `changes` to its fields."""
        stored = self._read_sources()
        names = tuple(map(self._resolve_name, names or stored["paths"]))
        paths = stored["paths"]
        images = [decode_paths([paths[name]])[0] if paths[name] else self.get_volume(name) for name in names]
        if None in images:
            raise InputError(f"'{names[images.index(None)]}' is no longer in the scene.")
        size, threshold = self.settings["pixel_size_mm"], self.settings["threshold"]
        changes.setdefault("identifiers", stored.get("identifiers", True))  # Earlier scenes have file names.
        return BlurRequest(images, size, stored["model"], threshold, names=names, **changes)

    def load(self, name: str) -> Steps[Node]:
        """Return the volume of the view `name`, reading its file and creating its segmentation if needed."""
        heat_map = self.heat_map(name)
        if (volume := self.get_volume(name)) is None:
            arguments = (self.build_request(name).images[0], self.settings["pixel_size_mm"], list[str]())
            call = Call("oncoslice.blur.mammogram:read_mammogram", arguments, "Reading")
            mammogram, stem = (yield from run_task_steps(call, requirements=None)), Path(name).stem
            volume = (yield from add_inputs({name: mammogram.image}, stem, {name: stem}))[name]
            self.node.SetNodeReferenceID(self._get_role("volume", name), volume.GetID())
        if self.regions(name) is None:
            blurred = sitk.GetArrayFromImage(read_volume_node(heat_map))[0] >= self.settings["threshold"]
            segmentation = create_blur_segmentation(blurred, Grid.from_image(read_volume_node(volume)))
            node = create_segmentation_node(segmentation, get_model_tags(self.node))
            add_nodes({f"{volume.GetName()} blur": node}, f"{volume.GetName()} MammoBlur")
            self._register_regions(name, node)
            yield None
        return volume

    def show(self, name: str) -> Steps[Node]:
        """Hang the view `name` with the others of its exam under their heat maps, and return its volume."""
        self.heat_map(name)  # It validates `name`.
        rows = self.rows
        exam_rows = [row for row in rows.values() if row.get("exam", 0) == rows[name].get("exam")]
        slots = hanging.assign_slots(
            [row for row in exam_rows if self._is_available(row["file"])], rows[name]
        )
        layout = hanging.SINGLE_LAYOUT if hanging.SINGLE_SLOT in slots else hanging.HANGING_LAYOUT
        volume = yield from self._show_slots(name, slots, layout, HEAT_MAP_OPACITY)
        breasts = {}
        for slot, other in slots.items():
            breast = sitk.GetArrayFromImage(read_volume_node(self.heat_map(other)))[0] != NOT_MEASURED
            breasts[slot] = self.get_volume(other), breast, rows[other]["pixel_size_mm"]
        hanging.hang_views(breasts)
        return volume

    def show_window(
        self, name: str, pixel: tuple[float, ...] | None = None, layout: int = hanging.SINGLE_LAYOUT
    ) -> Steps[Node]:
        """Show one window at full resolution. The heat map is transparent, because it reduces the contrast.

        Args:
            name: The view's name.
            pixel: The window's column and row. By default, the most blurred window.
            layout: One of the layouts that have `hanging.SINGLE_SLOT`.

        Returns:
            The view's volume.
        """
        if pixel is None:
            row = self.rows[name]
            if "worst_row" not in row:  # A scene of the first release.
                row = (yield from run_task_steps(self.build_request(name))).measurements["images"][0]
            pixel = row["worst_column"], row["worst_row"]
        volume = yield from self._show_slots(name, {hanging.SINGLE_SLOT: name}, layout, opacity=0)
        hanging.zoom_to_pixel(volume, pixel)
        return volume

    def _show_slots(self, name: str, slots: dict[str, str], layout: int, opacity: float) -> Steps[Node]:
        """Fill `slots`, and show the view `name` in Slicer's standard slice views too."""
        volume = yield from self.load(name)
        for other in slots.values():
            yield from self.load(other)
        hanging.set_layout(layout)
        yield None  # The views get their sizes from the event loop.
        views.show_volume(volume, self.heat_map(name), HEAT_MAP_OPACITY)
        for node in get_nodes("vtkMRMLSegmentationNode"):
            if node.GetAttribute(REGIONS):
                node.SetDisplayVisibility(False)
        for slot in (*hanging.SLOTS, hanging.SINGLE_SLOT):
            hanging.set_layers(slot, None, None, opacity)
        for slot, other in slots.items():
            hanging.set_layers(slot, self.get_volume(other), self.heat_map(other), opacity)
            # All mammograms have the same position, so each outline is restricted to its own view.
            tags = (slot, "Red") if self.get_volume(other) is volume else (slot,)
            display = cast(Node, self.regions(other)).GetDisplayNode()
            display.SetViewNodeIDs([f"vtkMRMLSliceNode{tag}" for tag in tags])
            display.SetVisibility(True)
        return volume

    def _is_available(self, name: str) -> bool:
        """A view whose nodes or file were removed does not prevent hanging the others."""
        path = self._read_sources()["paths"][name]
        has_image = self.get_volume(name) or (path and decode_paths([path])[0].is_file())
        return bool(has_image and self.node.GetNodeReference(f"OncoSlice.map.{self.rows[name]['map']}"))

    def _register_regions(self, name: str, regions: Node) -> None:
        regions.SetAttribute(REGIONS, "1")
        regions.SetDisplayVisibility(False)
        regions.GetDisplayNode().SetVisibility2DFill(False)
        self.node.SetNodeReferenceID(self._get_role("regions", name), regions.GetID())

    def _read_sources(self) -> dict[str, Any]:
        return dict(json.loads(self.node.GetAttribute(SOURCES)))

    def _resolve_name(self, name: str) -> str:
        """Return the name in the table of a view that may be given by the name of its volume node."""
        names = list(self._read_sources()["paths"])
        volumes = {} if name in names else {other: self.get_volume(other) for other in names}
        return next((other for other, node in volumes.items() if node and node.GetName() == name), name)

    def _get_role(self, kind: str, name: str) -> str:
        """Roles are numbered, since a scene file restricts their characters."""
        return f"OncoSlice.Blur.{kind}.{list(self._read_sources()['paths']).index(self._resolve_name(name))}"
