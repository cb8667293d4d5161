"""The scikit-learn contract. No estimator is exempt from any check."""

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from diagnosis import APMDP, LDA, LPP, MDP, SHTM, SIOSTM, SIOSVM, SVDD, SVM, SVDDSearch

SHORT_SEARCH = SVDDSearch(population=6, generations=1, folds=2)


@parametrize_with_checks(
    [SVM(), SIOSVM(), SHTM(), SIOSTM(), LDA(), LPP(), MDP(), APMDP(), SVDD(), SHORT_SEARCH]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("steps", "grid"),
    [
        ([LDA(), SVM()], {"svm__C": [1, 10]}),
        ([MDP(), SIOSVM()], {"siosvm__steps": [0, 100]}),
        ([LPP(), SHORT_SEARCH], {"lpp__n_neighbors": [10, 20]}),
        ([APMDP(), SVDD()], {"svdd__kernel": ["weibull", "gaussian"]}),
        ([SVDD(projection=APMDP())], {"svdd__projection__n_components": [2, 3]}),
    ],
)
def test_estimator_works_in_pipeline_grid_search(steps, grid):
    pipeline = make_pipeline(StandardScaler(), *steps)
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
    assert search.fit(*load_wine(return_X_y=True)).best_score_ > 0.85


@pytest.mark.parametrize("classifier", [SHTM(), SIOSTM(), SIOSVM(), SVM()])
def test_classifier_accepts_tensors_in_grid_search(classifier):
    rng = np.random.default_rng(0)
    y = np.arange(30) % 3
    X = np.einsum("i,nj,k->nijk", [1, 2], np.eye(7)[y], np.ones(5))
    X = X + 0.2 * rng.normal(size=X.shape)
    name = type(classifier).__name__.lower()
    search = GridSearchCV(make_pipeline(classifier), {f"{name}__C": [1, 100]}, cv=2)
    assert search.fit(X, y).best_score_ == 1
