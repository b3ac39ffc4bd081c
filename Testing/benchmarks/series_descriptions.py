"""Print how the descriptions in series_descriptions.txt are classified for a brain task, without tags."""

from pathlib import Path

from oncoslice.datasets.sequence_classifier import MR_SEQUENCES, parse_scan_name


def read_descriptions():
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            expected = line.strip("[]")
        else:
            yield line, expected


if __name__ == "__main__":
    descriptions = dict(read_descriptions())
    error_count = 0
    for description, expected in descriptions.items():
        parsed = parse_scan_name(description)
        actual = parsed.kind if parsed.kind in MR_SEQUENCES and parsed.is_brain is not False else "none"
        if actual != expected:
            error_count += 1
            print(f"{description}: expected {expected}, got {actual}")
    print(f"{len(descriptions) - error_count} of {len(descriptions)} correct")
