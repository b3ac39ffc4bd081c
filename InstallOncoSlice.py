"""Add the modules beside this file to Slicer's module paths, in place of any earlier OncoSlice.

Drop this file on Slicer's window, which loads it as a module, or run it as a script:

    Slicer --no-splash --no-main-window --python-script InstallOncoSlice.py [-- --uninstall]

Slicer reads this file in the system's encoding, so it contains only ASCII. An older Slicer must be able to
parse it, so it imports nothing from `oncoslice`.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

MODULES = ("GlioSeg", "HeadNeckSeg", "CrossModaUDA", "MammoBlur", "ModelRunner")
SETTING = "Modules/AdditionalPaths"
MIN_SLICER_VERSION = (5, 12)
INSTALLER = Path(__file__).absolute()


def set_module_paths(directories: list[Path], keep_modules: bool = False) -> None:
    """Replace OncoSlice's entries in Slicer's additional module paths. Other entries are unchanged.

    Args:
        directories: The new entries. They come first, so they override an installed OncoSlice extension.
        keep_modules: Whether to remove only this file's directory, and keep the registered modules.

    Raises:
        OSError: Slicer's settings file cannot be written.
    """
    settings = slicer.app.revisionUserSettings()
    value = settings.value(SETTING) or ()
    entries = [value] if isinstance(value, str) else list(value)
    paths = [Path(slicer.app.toSlicerHomeAbsolutePath(entry)) for entry in entries]

    def is_oncoslice(path: Path) -> bool:
        if keep_modules or path.name not in MODULES:
            return (path / INSTALLER.name).is_file()  # Slicer adds the directory of a dropped module.
        was_moved = not path.exists() and path.with_name(MODULES[0]) in paths
        return was_moved or (path.parent / "oncoslice").is_dir()

    new_entries = [slicer.app.toSlicerHomeRelativePath(path.as_posix()) for path in directories]
    other_entries = [entry for index, entry in enumerate(entries) if not is_oncoslice(paths[index])]
    settings.setValue(SETTING, new_entries + other_entries)
    settings.sync()
    if settings.status() != qt.QSettings.NoError:
        raise OSError(f"Slicer's settings file, {settings.fileName()}, cannot be written.")


def install_modules() -> str:
    """Register the modules beside this file.

    Returns:
        A message for the user.

    Raises:
        OSError: Slicer is too old, a directory is missing, or the settings cannot be written.
    """
    root = INSTALLER.parent
    if (slicer.app.majorVersion, slicer.app.minorVersion) < MIN_SLICER_VERSION:
        raise OSError(f"OncoSlice needs Slicer 5.12 or later, and this is {slicer.app.applicationVersion}.")
    if missing := [name for name in (*MODULES, "oncoslice") if not (root / name).is_dir()]:
        raise OSError(f"{root} lacks {', '.join(missing)}. Extract the whole zip file, and try again.")
    set_module_paths([root / name for name in MODULES])
    return f"OncoSlice is installed. From its next start, Slicer loads it from {root}, so keep that folder."


def uninstall_modules() -> str:
    """Unregister every copy of OncoSlice, and return a message for the user."""
    set_module_paths([])
    return "OncoSlice is uninstalled from Slicer's next start. No file, package or model was deleted."


def install_with_dialog() -> None:
    """Install, and offer to restart Slicer or to uninstall."""
    try:
        set_module_paths([], keep_modules=True)  # Otherwise a failure would recur at every start.
        dialog = qt.QMessageBox(slicer.util.mainWindow())
        dialog.windowTitle, dialog.textFormat, dialog.text = "OncoSlice", qt.Qt.PlainText, install_modules()
        dialog.addButton("Restart now", qt.QMessageBox.AcceptRole)
        dialog.addButton("Restart later", qt.QMessageBox.RejectRole)
        dialog.addButton("Uninstall", qt.QMessageBox.DestructiveRole)
        dialog.exec_()
        role = dialog.buttonRole(dialog.clickedButton())
        if role == qt.QMessageBox.DestructiveRole:
            slicer.util.infoDisplay(uninstall_modules(), "OncoSlice")
        elif role == qt.QMessageBox.AcceptRole and slicer.util.mainWindow().close():  # It offers to save.
            slicer.util.restart()
    except OSError as error:
        slicer.util.errorDisplay(str(error), "OncoSlice")


def run_script() -> int:
    """Install or uninstall without a dialog, and return the exit status."""
    parser = argparse.ArgumentParser(prog=INSTALLER.name, description="Install OncoSlice in Slicer.")
    parser.add_argument("--uninstall", action="store_true", help="remove OncoSlice's module paths")
    try:
        print(uninstall_modules() if parser.parse_args().uninstall else install_modules())
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except OSError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


class InstallOncoSlice(ScriptedLoadableModule):
    """A hidden module that installs the others when Slicer loads it."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title, parent.hidden = "Install OncoSlice", True
        qt.QTimer.singleShot(0, install_with_dialog)


if __name__ == "__main__":
    status = run_script()
    if slicer.util.mainWindow() is None:  # Otherwise the user's session continues.
        slicer.util.exit(status)
