import json

import numpy as np
import pytest

from masa.core.description import described


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (np.array([[0.5, np.nan], [np.inf, -np.inf]], np.float32), '[[0.5, "nan"], ["inf", "-inf"]]'),
        (np.array([1, 2], np.uint8), "[1, 2]"),
        (np.array([True, False]), "[true, false]"),
        (np.array(np.nan), '"nan"'),
        (np.array(["ann"]), '["ann"]'),
        (np.zeros((2, 0)), "[[], []]"),
    ],
)
def test_an_array_is_described_as_its_lists_are_in_strict_json(array, text):
    for value in (array, array.tolist()):
        assert json.dumps(described({"value": value})["value"], allow_nan=False) == text
