"""`Classifier` among scikit-learn's own tools."""

import sys

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, run
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from esper_sim import Classifier

QUICK = {"minutes": 0.04, "max_parameters": 300, "random_state": 0}
BY_THE_CLOCK = "two fits go by the clock, so they may end with different networks"


def test_it_passes_scikit_learns_checks_but_those_that_compare_two_fits():
    excused = dict.fromkeys(["check_fit_idempotent", "check_supervised_y_2d"], BY_THE_CLOCK)
    results = check_estimator(Classifier(**QUICK | {"minutes": 0.02}), expected_failed_checks=excused, on_fail=None)
    assert {own["check_name"]: own["exception"] for own in results if own["status"] == "failed"} == {}
    assert sum(own["status"] == "passed" for own in results) > 45


def test_it_is_scored_in_a_pipeline_by_other_processes():
    pipeline = make_pipeline(StandardScaler(), Classifier(**QUICK, n_jobs=1))
    assert cross_val_score(pipeline, *load_wine(return_X_y=True), cv=2, n_jobs=2, error_score="raise").min() > 0.8


def test_a_data_frame_keeps_its_categories_and_blanks_and_its_labels_stay_apart():
    table = pd.read_csv(ROOT / "scenes/examples/orchard.csv").dropna(subset="grade")
    grades = table.pop("grade")
    labels = grades.map(dict(zip(grades.unique(), ["Yes", "yes", "NA", "1.0"], strict=False)))
    model = Classifier(**QUICK).fit(table, labels)
    assert model.classes_.tolist() == sorted(labels.unique())
    assert model.feature_names_in_.tolist() == table.columns.tolist()
    assert model.score(table, labels) > labels.value_counts(normalize=True).max() + 0.1


def test_it_takes_series_with_their_wearers():
    stream = np.random.default_rng(0)
    labels = np.arange(200) % 2
    waves = np.sin(np.arange(40) * (0.3 + labels[:, None]) + stream.uniform(0, 7, (200, 1)))
    series = np.stack([waves, stream.normal(size=waves.shape)], axis=2)
    model = Classifier(**QUICK).fit(series, 10 * labels, groups=np.arange(200) // 10)
    assert model.score(series, 10 * labels) > 0.9
    assert model.model_.summary["activations"] >= 2 * 80


def test_the_package_needs_scikit_learn_only_for_it():
    said = run(sys.executable, "-c", "import esper_sim; esper_sim.fit; esper_sim.Classifier", status=1).stderr
    assert "Classifier needs scikit-learn" in said
    with pytest.raises(ImportError):
        from esper_sim import Regressor  # noqa: F401
