"""The columns of the blur tables."""

from oncoslice.core.task_spec import Measurement


def _declare(
    key: str, label: str, description: str, unit: str = "", decimals: int | None = None
) -> Measurement:
    return Measurement(key, label, unit, decimals=decimals, description=description)


IMAGE_COLUMNS = {
    column.key: column
    for column in (
        _declare("file", "Image", "The file's name or pseudonym."),
        _declare("view", "View", "The laterality, projection and modifiers, such as LCC or RMLO."),
        _declare("blurred", "Blurred", "Whether the score reaches the threshold."),
        _declare("blur_length_mm", "Blur length", "The median extent of the motion, if blurred.", "mm", 2),
        _declare("blurred_area_percent", "Blurred area", "The blurred fraction of the breast.", "%", 0),
        _declare("score", "Score", "The blur probability that the worst 5% of the windows reach.", "", 2),
        _declare("direction_degrees", "Direction", "Counterclockwise from the horizontal.", "°", 0),
        _declare("status", "Status", "Either ok or failed."),
        _declare("error", "Error", "Why the image was not assessed."),
        _declare("laterality", "Laterality", "L, R, or B for both breasts."),
        _declare("device", "Device", "The manufacturer and model, with a code for the unit."),
        _declare("compression_force_n", "Compression force", "From the DICOM header.", "N", 0),
        _declare("thickness_mm", "Thickness", "Of the compressed breast, from the DICOM header.", "mm", 0),
        _declare("exposure_time_ms", "Exposure time", "From the DICOM header.", "ms", 0),
        _declare("date", "Date", "The acquisition date, only with identifiers."),
        _declare("operator", "Operator", "The operator's name, only with identifiers."),
        _declare("worst_column", "Worst column", "The center of the most blurred window.", "px", 0),
        _declare("worst_row", "Worst row", "The center of the most blurred window.", "px", 0),
        _declare("pixel_size_mm", "Pixel size", "The mean of both axes.", "mm", 3),
        _declare("map", "Heat map", "The name of the probability map."),
        _declare("warnings", "Warnings", "The warnings about the image."),
    )
}
MODEL_COLUMNS = (Measurement("model", "Model"), Measurement("validated_on", "Validated on"))
RETAKE_COLUMNS = tuple(
    IMAGE_COLUMNS[key]
    for key in (
        *("file", "view", "blur_length_mm", "blurred_area_percent", "device"),
        *("compression_force_n", "thickness_mm", "exposure_time_ms"),
    )
)
RATE_COLUMNS = (
    _declare("factor", "Factor", "What the images are grouped by."),
    _declare("group", "Group", "The factor's value or range."),
    _declare("images", "Images", "The number of assessed images."),
    _declare("images_blurred", "Blurred", "The number of blurred images."),
    _declare("blurred_percent", "Blur rate", "Blurred images per 100 assessed.", "%"),
    _declare("ci_low_percent", "95% CI, lower", "Wilson's interval for independent images.", "%"),
    _declare("ci_high_percent", "95% CI, upper", "Wilson's interval for independent images.", "%"),
    _declare("median_blur_length_mm", "Median blur length", "Of the blurred images.", "mm", 2),
)
