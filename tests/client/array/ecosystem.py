"""Runs SciPy and scikit-learn on a worker's tensors and on NumPy's arrays, and compares."""

import numpy as np
import sklearn
from scipy import cluster, fft, integrate, signal, special, stats
from scipy.spatial.transform import Rotation
from sklearn import datasets, metrics, preprocessing
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split

import ringleader as rl
import ringleader.array as xp

CALLS = {
    "zscore": lambda x, y: stats.zscore(x),
    "skew": lambda x, y: stats.skew(x),
    "describe": lambda x, y: stats.describe(x).kurtosis,
    "ttest": lambda x, y: stats.ttest_ind(x[:70], x[70:]).pvalue,
    "pearsonr": lambda x, y: stats.pearsonr(x[:, 0], x[:, 1]).statistic,
    "entropy": lambda x, y: stats.entropy(x),
    "logsumexp": lambda x, y: special.logsumexp(x, axis=1),
    "softmax": lambda x, y: special.softmax(x, axis=1),
    "fft": lambda x, y: fft.irfft(fft.rfft(x, axis=0) ** 2, axis=0),
    "fftconvolve": lambda x, y: signal.fftconvolve(x[:, 0], x[:9, 1]),
    "trapezoid": lambda x, y: integrate.trapezoid(x, axis=0),
    "whiten": lambda x, y: cluster.vq.whiten(x),
    "rotation": lambda x, y: Rotation.from_quat(x).as_matrix(),
    "pca": lambda x, y: PCA(2, svd_solver="full").fit_transform(x),
    "lda": lambda x, y: LinearDiscriminantAnalysis().fit(x, y).predict_proba(x),
    "ridge": lambda x, y: Ridge(solver="svd").fit(x[:, 1:], x[:, 0]).predict(x[:, 1:]),
    "min-max": lambda x, y: preprocessing.MinMaxScaler().fit_transform(x),
    "standard": lambda x, y: preprocessing.StandardScaler().fit_transform(x),
    "labels": lambda x, y: preprocessing.LabelEncoder().fit_transform(y * 3),
    "rbf": lambda x, y: metrics.pairwise.rbf_kernel(x),
    "split": lambda x, y: train_test_split(x, random_state=0)[1],
}

sklearn.set_config(array_api_dispatch=True)
data = datasets.load_iris(return_X_y=True)
with rl.LocalCluster(1) as workers, rl.connect(workers) as ctx:
    remote = [xp.asarray(part, device=ctx.devices[0]) for part in data]
    for name, call in CALLS.items():
        result = call(*remote)
        assert isinstance(result, rl.Tensor), name
        np.testing.assert_allclose(result.numpy(), call(*data), rtol=1e-7, atol=1e-9, err_msg=name)
        print(name, "on", result.device)
    assert metrics.accuracy_score(remote[1], xp.flip(remote[1])) == 1 / 3
