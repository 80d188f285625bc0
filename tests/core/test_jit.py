"""The one private switch of Numba's that kernels rely on."""

import numpy as np
import pytest
from numba.core.errors import NumbaError

from masa.core.jit import lean_kernel


def test_a_lean_kernel_counts_no_references_and_so_cannot_make_an_array():
    with pytest.raises(NumbaError, match="NRT"):
        lean_kernel(lambda size: np.empty(size))(3)
