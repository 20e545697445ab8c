"""Comparing a store with bio2zarr's, and what vcztools prints of it with what bcftools prints of the input."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import zarr

MISSING_FLOAT, PADDING_FLOAT = 0x7F800001, 0x7F800002


def tool(name, *arguments, **options):
    beside_python = Path(sys.executable).parent / name
    program = beside_python if beside_python.exists() else name
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def loaded(store):
    """Every array, with floats as their bits, since the marks for missing and padding are both NaN."""
    found = {name: array[:] for name, array in zarr.open_group(store, mode="r").arrays()}
    return {name: values.view("i4") if values.dtype == "f4" else values for name, values in found.items()}


def assert_same_arrays(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        np.testing.assert_array_equal(ours[name], values, err_msg=name, strict=False)
        assert ours[name].shape == values.shape, name


class Printed(float):
    """A number as it is printed: vcztools gives three decimals, and bcftools six digits."""

    def __eq__(self, other):
        return isinstance(other, int | float) and math.isclose(self, other, rel_tol=5e-6, abs_tol=5.01e-4)


def parsed_value(text):
    """A list of numbers and words, without the missing ones at its end, which writers may add or drop."""
    values = []
    for word in text.split(","):
        try:
            values.append(int(word) if word.isdigit() else Printed(word))
        except ValueError:
            values.append(word)
    while values and values[-1] in (".", ""):
        values.pop()
    return values


def parsed_fields(pairs):
    values = {key: text if key == "GT" else parsed_value(text) for key, text in pairs}
    return {key: value for key, value in values.items() if value and key != "."}


def parsed_records(text):
    records = []
    for line in text.splitlines():
        chrom, pos, name, ref, alt, quality, filters, info, *calls = line.split("\t")
        info = parsed_fields((*field.split("=", 1), "set")[:2] for field in info.split(";"))
        samples = [parsed_fields(zip(calls[0].split(":"), call.split(":"), strict=False)) for call in calls[1:]]
        # vcztools leaves out a field that no sample has, GT included.
        if not any(sample.get("GT", "").strip("./|") for sample in samples):
            samples = [{key: value for key, value in sample.items() if key != "GT"} for sample in samples]
        records.append((chrom, int(pos), name, ref, alt, parsed_value(quality), set(filters.split(";")), info, samples))
    return records


def assert_same_records(ours, theirs):
    assert len(ours) == len(theirs)
    for (*site, samples), (*expected_site, expected_samples) in zip(ours, theirs, strict=True):
        for found, expected in zip([*site, *samples], [*expected_site, *expected_samples], strict=True):
            assert found == expected, site[:2]


def viewed(program, path, *options):
    return parsed_records(tool(program, "view", "-H", *options, path))
