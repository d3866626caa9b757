"""The estimators, metrics and tools that scikit-learn says follow the array API standard."""

import pickle

import numpy as np
from sklearn import (
    base,
    calibration,
    decomposition,
    discriminant_analysis,
    kernel_approximation,
    linear_model,
    metrics,
    mixture,
    model_selection,
    naive_bayes,
    pipeline,
    preprocessing,
)
from sklearn.utils import extmath

from tests.ecosystem.case import FRACTIONS, MATRIX, OTHER_FRACTIONS, POSITIVE, case, each, excused

random = np.random.default_rng(1)
CLASSES = np.arange(60) % 3
SAMPLES = random.normal(size=(60, 4)) * [1, 2, 3, 4] + 2 * CLASSES[:, None]
TARGETS = np.exp(SAMPLES @ [0.1, -0.1, 0.05, 0] + random.normal(0, 0.1, 60))
WEIGHTS = random.uniform(0.5, 2, 60)
GUESSES = np.where(random.random(60) < 0.7, CLASSES, random.integers(0, 3, 60))
PROBABILITIES = random.dirichlet(np.ones(3), 60)

_METHODS = """transform predict predict_proba predict_log_proba decision_function score_samples
    get_covariance get_precision"""


def cases():
    for part in (_transformers, _predictors, _mixtures, _metrics, _pairwise, _selection):
        yield from part()


def _fitted(estimator, x, y, **options):
    """Return all that an estimator learns from some data, and all that it then says of them."""
    model = base.clone(estimator).fit(x, y, **options)
    learned = {k: v for k, v in vars(model).items() if k.endswith("_") and hasattr(v, "dtype")}
    for name in _METHODS.split():
        if hasattr(model, name):
            learned[name] = getattr(model, name)(*(() if name.startswith("get") else (x,)))
    if hasattr(model, "score"):
        learned["score"] = float(model.score(x, y))
    if hasattr(model, "inverse_transform"):
        learned["inverse_transform"] = model.inverse_transform(learned["transform"])
    return learned


def _estimator(estimator, x=SAMPLES, y=None, **options):
    name = " ".join(repr(estimator).split())
    return case(f"sklearn {name}", lambda *a, **k: _fitted(estimator, *a, **k), x, y, **options)


def _transformers():
    for transformer in (
        preprocessing.Binarizer(threshold=1),
        preprocessing.MaxAbsScaler(),
        preprocessing.MinMaxScaler(clip=True),
        *map(preprocessing.Normalizer, ("l1", "l2", "max")),
        preprocessing.PolynomialFeatures(3),
        preprocessing.PolynomialFeatures(interaction_only=True, include_bias=False),
        preprocessing.StandardScaler(),
        decomposition.PCA(2, svd_solver="full"),
        decomposition.PCA(0.9, svd_solver="full", whiten=True),
        decomposition.PCA(2, svd_solver="covariance_eigh"),
        decomposition.PCA(
            2, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0
        ),
        kernel_approximation.Nystroem(n_components=10, random_state=0),
    ):
        yield _estimator(transformer)
    yield _estimator(preprocessing.StandardScaler(), sample_weight=WEIGHTS)
    yield _estimator(preprocessing.KernelCenterer(), SAMPLES @ SAMPLES.T)
    for scaler in (preprocessing.StandardScaler, preprocessing.MinMaxScaler):
        yield case(
            f"sklearn {scaler.__name__}(copy=False)",
            lambda x, scaler=scaler: scaler(copy=False).partial_fit(x[:9, :]).transform(x),
            SAMPLES,
        )
    for encoder in (preprocessing.LabelEncoder, preprocessing.LabelBinarizer):
        yield case(
            f"sklearn {encoder.__name__}",
            lambda y, encoder=encoder: (e := encoder()).inverse_transform(e.fit_transform(y)),
            CLASSES * 3,
        )
    yield from each(preprocessing, "binarize normalize minmax_scale maxabs_scale", SAMPLES)
    yield from each(preprocessing, "label_binarize", CLASSES, classes=np.array([2, 0, 1]))
    yield from each(extmath, "randomized_svd", SAMPLES, 2, random_state=0)
    yield from each(extmath, "row_norms softmax", SAMPLES)


def _predictors():
    lda = discriminant_analysis.LinearDiscriminantAnalysis()
    scaled_ridge = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())
    yield _estimator(lda, y=CLASSES)
    yield case(
        "sklearn a pickled estimator",
        lambda x, y: pickle.loads(pickle.dumps(base.clone(lda).fit(x, y))).coef_,
        SAMPLES,
        CLASSES,
    )
    yield _estimator(scaled_ridge, y=TARGETS)
    yield _estimator(calibration.CalibratedClassifierCV(lda, method="temperature"), y=CLASSES)
    for options in ({}, {"sample_weight": WEIGHTS}):
        for classifier in (
            naive_bayes.GaussianNB(),
            linear_model.LogisticRegression(),
            linear_model.RidgeClassifier(solver="svd"),
            linear_model.RidgeClassifierCV(),
        ):
            yield _estimator(classifier, y=CLASSES, **options).but(tolerance=1e-5)
        for regressor in (
            linear_model.PoissonRegressor(),
            linear_model.Ridge(solver="svd"),
            linear_model.RidgeCV(gcv_mode="svd"),
            linear_model.RidgeCV(gcv_mode="eigen", store_cv_results=True),
        ):
            yield _estimator(regressor, y=TARGETS, **options).but(tolerance=1e-5)
    yield _estimator(linear_model.LogisticRegression(class_weight="balanced"), y=CLASSES % 2)


def _mixtures():
    def complaint(x):
        try:
            mixture.GaussianMixture(reg_covar=0, init_params="random").fit(x)
        except ValueError as error:
            return str(error)

    for shape in ("full", "tied", "diag", "spherical"):
        for start in ("random", "random_from_data"):
            yield _estimator(
                mixture.GaussianMixture(
                    2, covariance_type=shape, reg_covar=0.5, init_params=start, random_state=0
                )
            )
    # It catches the error of a Cholesky factorization, to raise one with advice.
    yield case("sklearn GaussianMixture of a singular covariance", complaint, np.zeros((8, 2)))


def _metrics():
    of_labels = """accuracy_score balanced_accuracy_score cohen_kappa_score confusion_matrix
        hamming_loss multilabel_confusion_matrix precision_recall_fscore_support zero_one_loss"""
    averaged = "f1_score jaccard_score precision_score recall_score"
    of_scores = "average_precision_score det_curve precision_recall_curve"
    of_probabilities = "brier_score_loss d2_brier_score d2_log_loss_score log_loss"
    of_numbers = """d2_absolute_error_score d2_pinball_score explained_variance_score
        mean_absolute_error mean_absolute_percentage_error mean_pinball_loss mean_squared_error
        mean_squared_log_error median_absolute_error r2_score root_mean_squared_error
        root_mean_squared_log_error"""
    deviances = "d2_tweedie_score mean_gamma_deviance mean_poisson_deviance mean_tweedie_deviance"
    for options in ({}, {"sample_weight": WEIGHTS}):
        yield from each(metrics, of_labels, CLASSES, GUESSES, **options)
        for average in ("micro", "weighted", None):
            yield from each(metrics, averaged, CLASSES, GUESSES, average=average, **options)
        yield from each(metrics, "fbeta_score", CLASSES % 2, GUESSES % 2, beta=2, **options)
        yield from each(metrics, of_scores, CLASSES % 2, PROBABILITIES[:, 0], **options)
        yield from each(metrics, of_probabilities, CLASSES, PROBABILITIES, **options)
        yield from each(metrics, f"{of_numbers} {deviances}", TARGETS, WEIGHTS, **options)
    scored = CLASSES % 2, PROBABILITIES[:, 0]
    yield from each(metrics, "roc_curve", *scored, drop_intermediate=False)
    yield from excused(
        "it passes `diff` its `n` by position, which the standard forbids",
        each(metrics, "roc_curve", *scored),
    )
    indicators = (PROBABILITIES > 0.3).astype(int)
    yield from each(metrics, averaged, indicators, indicators[::-1], average="samples")
    yield from each(metrics, of_numbers, POSITIVE, POSITIVE[::-1], multioutput="raw_values")
    yield from each(metrics, "max_error", FRACTIONS, OTHER_FRACTIONS)
    yield from each(metrics, "calinski_harabasz_score davies_bouldin_score", SAMPLES, CLASSES)


def _pairwise():
    between = """additive_chi2_kernel chi2_kernel cosine_distances cosine_similarity
        euclidean_distances laplacian_kernel linear_kernel manhattan_distances pairwise_distances
        pairwise_kernels polynomial_kernel rbf_kernel sigmoid_kernel"""
    paired = """paired_cosine_distances paired_euclidean_distances paired_manhattan_distances
        pairwise_distances_argmin"""
    yield from each(metrics.pairwise, between, X=POSITIVE)
    yield from each(metrics.pairwise, f"{between} {paired}", POSITIVE, abs(MATRIX))
    yield from each(metrics.pairwise, "euclidean_distances", MATRIX.astype(np.float32))
    yield from each(metrics.pairwise, "pairwise_distances pairwise_kernels", SAMPLES, n_jobs=3)


def _selection():
    def searched(search, x, y):
        model = search(ridge, {"alpha": [0.1, 10, 1000]}, cv=3).fit(x, y)
        return model.cv_results_["mean_test_score"], model.predict(x)

    ridge = linear_model.Ridge(solver="svd")
    yield from each(model_selection, "train_test_split", SAMPLES, CLASSES, random_state=0)
    yield from each(model_selection, "train_test_split", SAMPLES, stratify=CLASSES, random_state=0)
    yield from each(model_selection, "cross_val_predict cross_val_score", ridge, SAMPLES, TARGETS)
    for search in (model_selection.GridSearchCV, model_selection.RandomizedSearchCV):
        yield case(
            f"sklearn {search.__name__}",
            lambda x, y, search=search: searched(search, x, y),
            SAMPLES,
            TARGETS,
        )
