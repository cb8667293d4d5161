"""Write version-7.3.mat. It needs h5py and hdf5storage, on which the tests do not depend."""

from pathlib import Path

import numpy as np

PATH = Path(__file__).with_name("version-7.3.mat")
SIGNAL = np.cos(np.arange(40))[:, None]

if __name__ == "__main__":
    import h5py
    import hdf5storage

    cells = np.empty((1, 3), object)
    cells[0] = [5 * SIGNAL, 1j * SIGNAL, {"Name": "force", "Data": 6 * SIGNAL, "dt": 0.01}]
    runs = np.array([[(3 * SIGNAL, "a"), (4 * SIGNAL, "b")]], [("acc", object), ("note", object)])
    variables = {"fs": 200.0, "plain": SIGNAL, "bearing": {"gs": 2 * SIGNAL, "sr": 400.0}}
    variables |= {"runs": runs, "cells": cells, "nothing": np.empty((0, 0))}
    hdf5storage.savemat(str(PATH), variables, store_python_metadata=False, truncate_existing=True)

    with h5py.File(PATH, "a") as file:
        # MATLAB stores small arrays in the compact layout, and large ones in compressed chunks.
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        for name, options in {
            "compact": {"dcpl": compact},
            "chunked": {"compression": "gzip"},
        }.items():
            dataset = file.create_dataset(name, data=file["runs/acc"][()], **options)
            dataset.attrs["MATLAB_class"] = np.bytes_("cell")
        file["table"] = np.array([[0xDD000000, 2, 1, 1, 1, 1]], np.uint32)
        file["table"].attrs.update(MATLAB_class=np.bytes_("table"), MATLAB_object_decode=3)
