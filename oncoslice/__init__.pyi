from oncoslice.api import adapt_model as adapt_model
from oncoslice.api import apply_adapted_model as apply_adapted_model
from oncoslice.api import compare_models as compare_models
from oncoslice.api import detect_blur as detect_blur
from oncoslice.api import evaluate_masks as evaluate_masks
from oncoslice.api import run_cohort as run_cohort
from oncoslice.api import run_model as run_model
from oncoslice.api import run_task as run_task
from oncoslice.api import segment_glioma as segment_glioma
from oncoslice.api import segment_headneck as segment_headneck
from oncoslice.api import train_blur_model as train_blur_model
from oncoslice.api import train_model as train_model
from oncoslice.core.errors import CancelledError as CancelledError
from oncoslice.core.errors import InputError as InputError
from oncoslice.core.errors import ModelError as ModelError
from oncoslice.core.errors import OncoSliceError as OncoSliceError
from oncoslice.core.progress import ProgressEvent as ProgressEvent
from oncoslice.core.warnings import TaskWarning as TaskWarning
from oncoslice.imaging.segmentation import Segmentation as Segmentation
from oncoslice.models.store import list_models as list_models
from oncoslice.reports.folder import write_result as write_result
from oncoslice.results import Result as Result
from oncoslice.results import Table as Table

__version__: str
