"""A network's output is taken for class logits only where it is that."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import bayes_llcm as bl

P = bl.PosteriorPredictive
WITH_A_HEAD = [bl.LastLayerLaplace, lambda *backbone, **head: bl.MCDropout(*backbone, p=1e-9, **head)]


class Ending(nn.Module):
    def __init__(self, end, outputs=3):
        super().__init__()
        self.body, self.fc, self.end = nn.Linear(6, 5), nn.Linear(5, outputs), end

    def forward(self, x):
        return self.end(self.fc(self.body(x)))


@pytest.mark.parametrize("items", [1, 50])
@pytest.mark.parametrize(
    ("end", "name"),
    [(nn.Sigmoid(), "sigmoid"), (torch.Tensor.sigmoid_, "sigmoid"), (nn.Softmax(1), "softmax")],
)
def test_a_member_that_ends_in_a_sigmoid_or_softmax_is_refused_in_every_call(blobs, end, name, items):
    nets = [nn.Linear(6, 3), Ending(end)]
    predictives = P.from_function(lambda x: [net(x) for net in nets]), P.from_modules([nets[0], Ending(end).bfloat16()])
    for predictive in predictives * 2:
        with pytest.raises(bl.InputError, match=f"Member 1 ends in a {name}"):
            predictive(blobs[0][:items])


def test_logits_between_0_and_1_are_still_logits(blobs, recwarn):
    net = Ending(lambda logits: 0.5 + 0.1 * logits.sigmoid())
    torch.testing.assert_close(P.from_modules([net])(blobs[0]).logits[0], net(blobs[0]))
    assert not recwarn


def test_probabilities_from_outside_torch_are_refused():
    probs = np.random.default_rng(0).dirichlet(np.ones(3), 20).round(2)
    for call in (bl.MemberStack.from_logits, P.from_function(lambda x: x.numpy()[None])):
        with pytest.raises(bl.InputError, match="look like probabilities"):
            call(probs)


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (lambda logits: logits[..., None, None].expand(-1, -1, 4, 4), "segmentation"),
        (lambda logits: logits[:, None].expand(-1, 7, -1), "each token"),
        (lambda logits: (logits.softmax(1), logits), "a tuple"),
        (lambda logits: {"out": logits}, "a dict"),
    ],
)
def test_other_outputs_are_refused_by_name(blobs, end, cause):
    net = Ending(end)
    for call in (lambda: P.from_modules([net])(blobs[0]), lambda: bl.split_classifier(net)):
        with pytest.raises(bl.InputError, match=cause):
            call()


@pytest.mark.parametrize("end", [lambda logits: {"logits": logits}, lambda logits: logits[..., None, None]])
def test_logits_may_come_in_a_dict_or_as_a_map_of_one_pixel(blobs, end):
    net, x = Ending(end), blobs[0]
    backbone, head = bl.split_classifier(net)
    for logits in (P.from_modules([net])(x).logits[0], head(backbone(x))):
        torch.testing.assert_close(logits, net.fc(net.body(x)))


@pytest.mark.parametrize("end", [nn.Identity(), lambda logits: logits.squeeze(1)])
def test_one_logit_means_two_classes(blobs, end):
    net, x = Ending(end, outputs=1), blobs[0] - 2
    second = net(x).sigmoid().flatten()
    backbone, head = bl.split_classifier(net)
    predictives = [
        P.from_modules([net]),
        P.from_function(lambda batch: net(batch).reshape(1, -1, 1)),
        P.from_heads(head.weight[None], head.bias[None], backbone),
        P(bl.LastLayerLaplace(backbone, head=head).fit(x, second > 0.5), "logits"),
    ]
    for predictive in predictives:
        torch.testing.assert_close(predictive(x).mean(), torch.stack([1 - second, second], 1))


class Cosine(nn.Linear):
    def forward(self, features):
        return F.linear(F.normalize(features), F.normalize(self.weight))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::bayes_llcm.CollapseWarning")
@pytest.mark.parametrize("kind", WITH_A_HEAD)
def test_a_head_gives_its_own_logits_or_is_refused(kind):
    x, (trained, loaded) = torch.randn(60, 6), (nn.utils.weight_norm(nn.Linear(6, 3)) for _ in range(2))
    loaded.load_state_dict(trained.state_dict())  # Its `weight` is stale until it is called.
    y = trained(x).argmax(1)
    torch.testing.assert_close(P(kind(head=loaded).fit(x, y))(x).logits.mean(0), trained(x), atol=1e-4, rtol=0)
    with pytest.raises(bl.InputError, match="a Cosine, does not give just"):
        kind(head=Cosine(6, 3)).fit(x, y)


def test_a_head_with_two_of_its_classes_swapped_is_refused_and_a_noisy_one_is_not():
    head, y = nn.Linear(10, 10, bias=False), torch.arange(400) % 10
    head.weight.data, x = torch.eye(10), F.one_hot(y).float()
    assert bl.MCDropout(members=2, head=head).fit(x + torch.randn(400, 10), y).classes == tuple(range(10))
    with pytest.raises(bl.InputError, match=r"its output for [01] fits the label [01]"):
        bl.MCDropout(members=2, head=head).fit(x, torch.where(y < 2, 1 - y, y))


def hub_classifier(names, **more):
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return BertForSequenceClassification(BertConfig(vocab_size=20, id2label=dict(enumerate(names)), **sizes, **more))


def test_id2label_names_the_classes():
    x, net = {"input_ids": torch.randint(20, (4, 5))}, hub_classifier(["sand", "coral"])
    assert P.from_modules([nn.DataParallel(net)]).classes == ("sand", "coral")
    assert P.from_modules([net], classes=range(2)).classes == (0, 1)
    assert P.from_modules([hub_classifier(["LABEL_0", "LABEL_1"])])(x).classes == (0, 1)
    assert P.from_modules([hub_classifier(["crane", "ray", "crane"])]).classes == ("crane (0)", "ray", "crane (2)")
    backbone, head = bl.split_classifier(net)
    assert bl.MCDropout(backbone, 2, head=head).fit(x, ["coral", "sand"] * 2).classes == ("sand", "coral")
    with pytest.raises(bl.InputError, match=r"id2label of modules\[1\]"):
        P.from_modules([net, hub_classifier(["coral", "sand"])])
    with pytest.raises(bl.InputError, match="multi_label"):
        P.from_modules([hub_classifier(["sand", "coral"], problem_type="multi_label_classification")])
