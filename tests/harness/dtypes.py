"""Apart from `arrays`, because importing ml_dtypes takes a second."""

import ml_dtypes
import numpy as np

from tests.harness.arrays import TYPE_CODES

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = [*map(np.dtype, TYPE_CODES), BFLOAT16]
