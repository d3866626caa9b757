import concurrent.futures
import io
import warnings

import numpy as np

import ringleader as rl


def test_python_2s_header_is_read_in_silence_and_no_thread_touches_the_filters(tmp_path):
    np.save(file := io.BytesIO(), np.ones((2, 3)))
    (tmp_path / "old.npy").write_bytes(file.getvalue().replace(b"(2, 3), }  ", b"(2L, 3L), }"))
    assert b"3L" in (tmp_path / "old.npy").read_bytes()
    filters = warnings.filters

    def load(_):
        return rl.load(tmp_path / "old.npy").shape, warnings.filters is filters

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(load, range(200))) == {((2, 3), True)}
