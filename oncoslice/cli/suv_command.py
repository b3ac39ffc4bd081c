"""`oncoslice suv`."""

import argparse
from pathlib import Path

from oncoslice.cli.arguments import Commands, add_command, add_output_arguments
from oncoslice.cli.task_commands import print_warnings
from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning

SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")


def add_suv_command(commands: Commands) -> None:
    """Add `oncoslice suv`.

    Args:
        commands: The main parser's subparsers.
    """
    parser = add_command(commands, "suv", "Convert a DICOM PET series to body-weight SUV.")
    parser.add_argument("series", type=Path, metavar="DICOM_DIR", help="A folder, or one file of the series.")
    add_output_arguments(parser, required=True, metavar="FILE", help=", ".join(SUFFIXES))
    parser.set_defaults(action=_convert_series)


def _convert_series(arguments: argparse.Namespace) -> None:
    import SimpleITK as sitk

    from oncoslice.core.output_directory import OutputDirectory, check_writable, track_outputs
    from oncoslice.imaging.dicom.series import is_dicom
    from oncoslice.imaging.io.write import write_image
    from oncoslice.imaging.suv.conversion import SuvConversion, check_pet
    from oncoslice.imaging.suv.study import read_scan

    source, warnings = arguments.series.expanduser().absolute(), list[TaskWarning]()
    if not arguments.output.name.lower().endswith(SUFFIXES):
        raise InputError(f"The output '{arguments.output.name}' must end in one of {', '.join(SUFFIXES)}.")
    if source.is_file() and not is_dicom(source):
        raise InputError(f"{source} is not DICOM, so it has none of the tags that SUV is computed from.")
    check_writable(directory := arguments.output.parent)
    image = read_scan(source, "PET", "PT", warnings)
    conversion = SuvConversion.from_image(image)
    if conversion is None:
        raise InputError(f"{source} is not a PET series: its Modality (0008,0060) is not PT.")
    check_pet(image, "PET")
    # Each series is its own writer, so the volume of another series is kept.
    output = OutputDirectory(directory, f"suv {sitk.Hash(image)}")
    with track_outputs(directory, warnings, [source]), output.write_files() as staging:
        write_image(image, staging / arguments.output.name, conversion.fields)
    print_warnings(warnings)
    print(f"Read as: {conversion.method}.\nSUVbw: {arguments.output}")
