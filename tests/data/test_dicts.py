"""Inputs that are dicts of tensors, and items that have more parts than an input and a label."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bayes_llcm as bl


class ByName(nn.Module):
    def __init__(self):
        super().__init__()
        self.effects = nn.Embedding(2, 6)

    def forward(self, x, site):
        return x + self.effects(site)


class Whole(ByName):
    def forward(self, batch):
        return super().forward(batch["x"], batch["site"])


@pytest.fixture(scope="module")
def data(blobs):
    return {"x": blobs[0], "site": torch.arange(150) % 2}, torch.arange(150) % 3


def rows_of(batch):
    return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: ({key: values.tolist() for key, values in x.items()}, y),
        lambda x, y: (x | {"labels": y},),
        lambda x, y: (rows_of(x | {"label": y}),),
        lambda x, y: (DataLoader(rows_of(x | {"labels": y}), 32),),
        lambda x, y: (DataLoader(list(zip(rows_of(x), y, strict=True)), 32),),
    ],
)
@pytest.mark.parametrize("make", [ByName, lambda: bl.Backbone(Whole(), cache=True)])
def test_every_form_of_dict_gives_what_its_features_give(data, form, make):
    backbone, given = make(), form(*data)
    features = (backbone(**data[0]) if isinstance(backbone, ByName) else backbone(data[0])).detach()
    expected = bl.PosteriorPredictive(bl.SingleHead(prior_scale=1).fit(features, data[1])).calibrate(features, data[1])
    predictive = bl.PosteriorPredictive(bl.SingleHead(backbone, prior_scale=1).fit(*given)).calibrate(*given)
    torch.testing.assert_close(predictive(given[0]).mean(), expected(features).mean(), atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_dicts_train_a_network_and_go_through_compare_and_predict_survey(data):
    mine = bl.PosteriorPredictive.from_function(lambda batch: batch["x"][None, :, :3] + batch["site"][:, None])
    methods = {
        "shared": "single-head",
        "trained": bl.MCDropout(ByName(), 2, train_backbone=True, epochs=1),
        "mine": mine,
    }
    comparison = bl.compare(data, methods, backbone=ByName())
    test = torch.from_numpy(comparison.data.splits == "test")
    torch.testing.assert_close(comparison.stacks("mine")[0].logits, mine(data[0]).logits[:, test])
    assert comparison.stacks("trained")[0].members == 2
    assert bl.predict_survey(mine, data[0])["label"].tolist() == data[0]["x"][:, :3].argmax(1).tolist()


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda x: x | {"site": x["site"][:9]}, "one row an item"),
        (lambda x: {}, "one row an item"),
        (lambda x: x | {"text": ["a"] * 150}, "'text' of x must be numbers"),
        (lambda x: x | {"x": x["x"] / (torch.arange(150) != 7)[:, None]}, "Row 7"),
        (lambda x: {"x": x["x"]}, "cannot take a batch of 'x'"),
        (lambda x: [*rows_of(x), {"x": x["x"][0]}], "Only some items of x have 'site'"),
        (lambda x: DataLoader([{"x": [0.0] * 6, "site": 0}] * 6, 6), "not lists"),
    ],
)
def test_dicts_that_would_mislead_are_refused(data, form, cause):
    with pytest.raises(bl.InputError, match=cause):
        bl.extract_features(ByName(), form(data[0]))


class PassingOn(nn.Module):
    """As peft's wrappers do."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *args, **kwargs):
        return self.model(*args, **kwargs)


@pytest.mark.parametrize("kind", [ByName, Whole])
@pytest.mark.parametrize("wrap", [partial(torch.compile, backend="eager"), nn.DataParallel, PassingOn])
def test_a_dict_reaches_a_wrapped_module_as_it_does_a_bare_one(data, kind, wrap):
    x, net = data[0], kind()
    expected = x["x"] + net.effects(x["site"]).detach()
    wrapped = wrap(PassingOn(net))
    torch.testing.assert_close(bl.extract_features(wrapped, x), expected)
    torch.testing.assert_close(bl.PosteriorPredictive.from_modules([wrapped])(x).logits[0].cpu(), expected)


def test_the_rows_of_a_hugging_face_data_set_give_what_its_columns_give(tiny_hub_model):
    backbone, picker = bl.load_backbone(tiny_hub_model, cache=False), np.random.default_rng(0)
    images = [Image.fromarray(picker.integers(0, 256, (side, side, 3), dtype=np.uint8)) for side in range(16, 20)]
    expected = bl.extract_features(backbone, images)
    columns = {"file": ["a.png"] * 4, "image": images, "label": [0, 1, 0, 1]}
    pixels = {"pixel_values": [backbone.preprocess(image).tolist() for image in images]}
    for given in (columns, rows_of(columns), rows_of(pixels)):
        torch.testing.assert_close(bl.extract_features(backbone, given), expected)
    assert bl.SingleHead(backbone, prior_scale=1).fit(rows_of(columns)).classes == (0, 1)
    with pytest.raises(bl.InputError, match="'depth' beside the images"):
        bl.extract_features(backbone, rows_of(columns | {"depth": [1.5] * 4}))


def test_a_dict_needs_a_backbone(data):
    with pytest.raises(bl.InputError, match="needs a backbone"):
        bl.LLCM().fit(*data)


@pytest.mark.parametrize("form", [lambda parts: parts, list, lambda parts: DataLoader(parts, 32)])
def test_items_of_three_parts_need_their_labels_as_y(data, form):
    x, y = form(TensorDataset(*data[0].values(), data[1])), data[1]
    assert bl.SingleHead(prior_scale=1).fit(x, y).classes == (0, 1, 2)
    with pytest.raises(bl.InputError, match="3 parts, so its label is unclear"):
        bl.SingleHead(prior_scale=1).fit(x)


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_dicts_are_augmented_checkpointed_and_fitted_as_a_survey(data, tmp_path):
    seen, settings = [], {"train_backbone": True, "epochs": 1, "checkpoint": tmp_path / "checkpoint"}
    bl.LLCM(ByName(), 2, augment=lambda batch: seen.append(type(batch)) or batch, **settings).fit(*data)
    assert set(seen) == {dict}
    assert len(bl.fit_survey(data, bl.SingleHead(ByName(), prior_scale=1)).predictive(data[0])) == 150


@pytest.mark.filterwarnings("error::bayes_llcm.ResultWarning")
@pytest.mark.parametrize("more", [1, 2])
def test_a_named_label_wins_over_the_second_part_of_an_item(data, more):
    x, y = data
    items = [(row, *[row["site"]] * more) for row in rows_of(x | {"label": y})]
    for given in (items, DataLoader(items, 64)):
        assert bl.SingleHead(ByName(), prior_scale=1).fit(given).classes == (0, 1, 2)


def test_a_comparisons_items_read_as_a_dict(data):
    part = bl.compare(data, {"head": bl.SingleHead(ByName(), prior_scale=1)}).data.part("train")
    rows = part.names.astype(int)
    torch.testing.assert_close(dict(part.items), {key: values[rows] for key, values in data[0].items()})
    assert "site" in part.items and torch.equal(part.items["x"], data[0]["x"][rows])
