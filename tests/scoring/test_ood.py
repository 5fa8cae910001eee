import numpy as np
import pytest
import torch
from sklearn import metrics

import bayes_llcm as bl


@pytest.mark.parametrize("tied", [False, True])
def test_agrees_with_scikit_learn(stack_and_labels, tied):
    familiar = stack_and_labels[0].using(temperature=0.8)
    unfamiliar = bl.MemberStack.from_logits(torch.randn(9, 80, 4).double(), temperature=0.8)
    if tied:
        familiar = bl.MemberStack.join([familiar, unfamiliar[:30], familiar[:50]])
    flags = np.repeat([0, 1], [len(familiar), len(unfamiliar)])
    table = bl.evaluate_ood(familiar, unfamiliar)
    assert len(table) == 7
    for name, row in table.iterrows():
        doubt = np.r_[familiar.to_frame()[name], unfamiliar.to_frame()[name]]
        doubt = -doubt if name in ("confidence", "margin", "critical_k") else doubt
        fpr, tpr, _ = metrics.roc_curve(flags, doubt, drop_intermediate=False)
        expected = metrics.roc_auc_score(flags, doubt), metrics.average_precision_score(flags, doubt)
        assert row[["auroc", "aupr", "fpr95"]].tolist() == pytest.approx([*expected, fpr[tpr >= 0.95][0]])
    assert (table["auroc"] > 0.5).all()


def test_one_member_has_no_score_that_needs_spread():
    table = bl.evaluate_ood(bl.MemberStack.from_probs([[0.9, 0.1]]), bl.MemberStack.from_probs([[0.6, 0.4]]))
    assert table.index[table["auroc"].isna()].tolist() == ["critical_k", "mutual_information"]
    assert table.loc["vgmu"].tolist() == [1, 1, 0]
