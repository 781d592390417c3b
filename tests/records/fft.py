import numpy as np

import phijax as px
from tests.records.record import REALS, Record, S, Sample, bad
from tests.support import ALL, widest

_NORMS = [
    ("backward", True),
    ("backward", False),
    ("forward", True),
    ("forward", False),
    ("ortho", False),
]
_BAD = [
    bad("axes: expected at least one axis", S(2), []),
    bad("normalization: expected one of", S(2), [0], "none"),
    bad("x: expected elements along axes [0]", S(0), [0]),
]


def _stft(x, window, n_fft, hop, normalized, onesided):
    frames = np.lib.stride_tricks.sliding_window_view(widest(x), n_fft, -1)[:, ::hop] * widest(
        window
    ).astype(float)
    out = (np.fft.rfft if onesided else np.fft.fft)(frames, norm="ortho" if normalized else None)
    return out.mT.astype("complex128" if x.dtype == "float64" else "complex64")


RECORDS = [
    Record(
        px.fft_c2c,
        ALL,
        [
            *(Sample(S(3, 2, 4), [2, 0], *norm) for norm in _NORMS),
            Sample(S(2, 3, 2, 2), [0, 1, 2, 3], "ortho", True),
            Sample(S(0, 3), [1], "ortho", True),
        ],
        errors=_BAD,
    ),
    Record(
        px.fft_r2c,
        REALS,
        [
            *(Sample(S(5, 2, 4), [2, 0], *norm, True) for norm in _NORMS),
            Sample(S(3, 4), [0, 1], "forward", False, False),
            Sample(S(4), [0], "backward", True, True),
        ],
        errors=_BAD,
    ),
    Record(
        px.fft_c2r,
        ALL,
        [
            *(Sample(S(3, 2, 4), [2, 0], *norm, 5) for norm in _NORMS),
            Sample(S(2, 3), [1], "backward", False, 0),
        ],
        errors=[*_BAD, bad("last_dim_size: expected 1 or more", S(1))],
    ),
    Record(
        px.frame,
        ALL,
        [
            Sample(S(2, 7), 3, 2, -1),
            Sample(S(6, 2), 2, 3, 0),
            Sample(S(4), 4, 1, 0),
            Sample(S(4), 2, 1, -1),
        ],
        errors=[
            bad("frame_length: expected a length in [1, 2]", S(2), 3, 1),
            bad("axis: expected 0 or -1", S(2, 2), 1, 1, 1),
        ],
    ),
    Record(
        px.overlap_add,
        ALL,
        [Sample(S(2, 3, 4, 3), 2, -1), Sample(S(3, 2, 2), 2, 0), Sample(S(2, 3), 1, 0)],
        errors=[bad("hop_length: expected 1 or more", S(2, 2), 0)],
    ),
    Record(
        px.stft,
        REALS,
        [
            Sample(S(2, 9), S(4), 4, 2, False, True),
            Sample(S(1, 8), S(5), 5, 3, True, True),
            Sample(S(1, 8), S(4), 4, 3, True, False, unlike_paddle="its kernel fails"),
        ],
        _stft,
        errors=[
            bad("window: expected shape [4]", S(1, 8), S(3), 4),
            bad("n_fft: expected a length in [1, 2]", S(1, 2), None, 4),
        ],
    ),
]
