import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayes_llcm as bl


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
@parametrize_with_checks([bl.LLCMClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_and_a_grid_search(blobs):
    x, y = blobs[0].numpy(), blobs[1]
    pipeline = make_pipeline(StandardScaler(), bl.LLCMClassifier(members=20))
    search = GridSearchCV(pipeline, {"llcmclassifier__prior_scale": [0.01, 2]}, scoring="neg_log_loss", cv=3).fit(x, y)
    assert search.best_estimator_[-1].prior_scale_ == 2
    assert search.best_estimator_.score(x, y) > 0.7


def test_it_is_the_anchored_committee(blobs):
    x, y = blobs[0].numpy(), blobs[1]
    classifier = bl.LLCMClassifier(10, class_weight={"sand": 3}, random_state=4).fit(x, y)
    expected = bl.PosteriorPredictive(bl.AnchoredLLCM(members=10, class_weights={"sand": 3}, seed=4).fit(x, y))(x)
    assert classifier.predict_stack(x).probs.numpy() == pytest.approx(expected.probs.numpy(), abs=1e-5)
    assert classifier.committee_.class_weights == {"sand": 3}
    assert np.array_equal(bl.k_sigma(classifier.predict_stack(x)).label, classifier.predict(x))
