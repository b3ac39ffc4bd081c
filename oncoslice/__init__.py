"""Cancer imaging research tools. Not a medical device.

The public API is described in docs/reference/python-api.md. Each name is imported on first use, and
`__init__.pyi` declares them for type checkers.
"""

__version__ = "0.1.0"

_EXPORTS = {
    "api": "adapt_model apply_adapted_model compare_models detect_blur evaluate_masks run_cohort run_model "
    "run_task segment_glioma segment_headneck train_blur_model train_model",
    "core.errors": "CancelledError InputError ModelError OncoSliceError",
    "core.progress": "ProgressEvent",
    "core.warnings": "TaskWarning",
    "imaging.segmentation": "Segmentation",
    "models.store": "list_models",
    "reports.folder": "write_result",
    "results": "Result Table",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
