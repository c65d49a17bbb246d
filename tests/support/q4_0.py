"""Q4_0's rounding, in NumPy."""

import numpy as np


def rounded(matrix: np.ndarray) -> np.ndarray:
    """Blocks of 32 run along the last axis."""
    blocks = matrix.astype(np.float32).reshape(-1, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / np.float32(-8)
    inverses = np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)
    codes = np.minimum(15, np.trunc(blocks * inverses + np.float32(8.5)))
    return ((codes - 8) * scales.astype(np.float16)).reshape(matrix.shape).astype(matrix.dtype)
