"""The files that a process and its worker exchange, in a directory that only the user can open."""

import pickle
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from oncoslice.jobs.image_view import ImageView, create_image_like, get_writable_bytes, split_bytes
from oncoslice.jobs.run import Steps
from oncoslice.jobs.threads import run_in_thread

TASK, OUTCOME, PROGRESS, CANCEL = "task", "outcome", "progress.jsonl", "cancel"
PROTOCOL = 5


def save(value: Any, path: Path) -> Steps[None]:
    """Return short steps that pickle `value`, with each image in a file of its own. `path` is created last.

    Args:
        value: The value to pickle.
        path: The output file.

    Yields:
        `None` after each write.
    """
    images: dict[int, sitk.Image | ImageView] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: Any) -> str | None:
            is_image = isinstance(item, sitk.Image | ImageView)
            return str(id(images.setdefault(id(item), item))) if is_image else None

    partial_path = path.with_suffix(".partial")
    with partial_path.open("wb") as file:
        Pickler(file, PROTOCOL).dump(value)
    for key, image in images.items():
        view = image if isinstance(image, ImageView) else ImageView.from_image(image)
        with path.with_suffix(f".{key}.image").open("wb") as file:
            pickle.dump((view.header, view.size), file, PROTOCOL)
            for chunk in split_bytes(view.voxels):
                file.write(chunk.data)
                yield None
    images.clear()
    partial_path.replace(path)


def load(path: Path) -> Steps[Any]:
    """Return short steps that read the value at `path`, and delete its image files.

    Args:
        path: The file that `save` wrote.

    Returns:
        Steps whose result is the value.
    """
    images = {}
    for image_path in list(path.parent.glob(f"{path.name}.*.image")):
        images[image_path.name.split(".")[1]] = yield from _load_image(image_path)
        yield from run_in_thread(image_path.unlink)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: str) -> sitk.Image:
            return images[key]

        def find_class(self, module: str, name: str) -> Any:
            """Only Python 3.13 has `pathlib._local`, and the worker's version may differ from Slicer's."""
            return super().find_class("pathlib" if module == "pathlib._local" else module, name)

    with path.open("rb") as file:
        value = Unpickler(file).load()
    images.clear()  # The class is in a reference cycle, which would retain the voxels until a collection.
    return value


def _load_image(path: Path) -> Steps[sitk.Image]:
    with path.open("rb") as file:
        image = yield from run_in_thread(create_image_like, *pickle.load(file))
        for chunk in split_bytes(get_writable_bytes(image)):
            if file.readinto(chunk.data) != chunk.size:
                raise EOFError(f"The image file {path} is truncated.")
            yield None
    return image
