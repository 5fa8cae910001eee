"""`compare`: one feature pass, and every method fitted and scored on the same split."""

import numbers
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeGuard, Unpack

import numpy as np
import pandas as pd
import torch
from torch import nn

from bayes_llcm._common.distributed import end_unless_main, is_main_process
from bayes_llcm._common.labels import Label, as_labels
from bayes_llcm._common.progress import say
from bayes_llcm._common.runtime import Device, choose_device, digest, standard_torch
from bayes_llcm.arviz.export import export_groups
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.layers import layers_of
from bayes_llcm.backbones.loading import Features
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.backbones.splitting import warn_of_logits
from bayes_llcm.comparison.comparison import (
    Comparison,
    check_names,
    check_nothing_is_lost,
    claim_comparison,
    new_comparison,
)
from bayes_llcm.comparison.folder import Results, Trial, describe_data
from bayes_llcm.comparison.sets import (
    UNSEEN,
    ItemSet,
    corrupted_sets,
    corruptions_in,
    describe_sets,
    from_splits,
    given_sets,
    has_splits,
)
from bayes_llcm.comparison.stacks import stack_bytes
from bayes_llcm.comparison.trials import Function, Task, trial_of_function, trial_of_method, trial_of_predictive
from bayes_llcm.datasets.blind_spots import warn_of_blind_spots
from bayes_llcm.datasets.embedding import Embedder
from bayes_llcm.datasets.items import Items, texts
from bayes_llcm.datasets.memory import digits
from bayes_llcm.datasets.near_duplicates import CLUMPED, grouped_by_clump, predicted_across_clumps, with_scenes_together
from bayes_llcm.datasets.points import Sampling
from bayes_llcm.datasets.preparing import (
    BackboneChoice,
    backbone_for,
    check_backbone_is_needed,
    check_outside,
    given_settings,
    method_named,
    needs_backbone,
    say_classes,
    settings_of,
    trained_by,
    trains_backbone,
    tuned_to,
    usable_items,
)
from bayes_llcm.datasets.private_paths import path_shortener, with_short_names
from bayes_llcm.datasets.reader import Reader, ReadOptions
from bayes_llcm.datasets.splits import SPLITS, UNKNOWN_CLASS
from bayes_llcm.errors import (
    InputError,
    ResultWarning,
    check_choice,
    check_count,
    check_seed,
    recorded_warnings,
    some,
    warn,
)
from bayes_llcm.methods.base import Method, backbone_of, fit_of, fits_on_features, with_fit
from bayes_llcm.methods.bnn import LastLayerBNN
from bayes_llcm.methods.registry import METHODS, title_of
from bayes_llcm.methods.single_head import SingleHead
from bayes_llcm.metrics.evaluation import evaluate
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import AVERAGES, Average

Contender = str | Method | PosteriorPredictive | Function


@standard_torch()
def compare(
    data: Any = None,
    methods: Mapping[str, Contender] | Sequence[str] | None = None,
    seeds: int = 1,
    out: str | os.PathLike[str] | None = None,
    *,
    shifted: Mapping[str, Any] | Sequence[str] | None = None,
    unfamiliar: Mapping[str, Any] | None = None,
    average: Average | Literal["auto"] = "auto",
    backbone: BackboneChoice = None,
    features: Features | None = None,
    fast: bool = False,
    tune: bool = False,
    members: int | None = None,
    settings: Mapping[str, Any] | None = None,
    unseen: int | Sequence[Label] | None = None,
    seed: int = 0,
    sample: int | None = None,
    device: Device = "auto",
    max_failures: int = 50,
    progress: bool = False,
    **reading: Unpack[ReadOptions],
) -> Comparison:
    """Fits each method on the training split, lets the validation split choose, and scores it on the test split.

    Pictures of the same scene, such as the frames of a video, stay in one split. Rows of features are independent
    unless they have groups; if they look clumped, a warning gives the accuracy across clumps.

    Args:
        data: A path, several, what `load_dataset` returns, (x, y) or (x, y, groups) in memory, or a mapping
            from "train", "validation" and "test" to such a tuple. By default scikit-learn's digits.
            Splits that it lacks are made as by `with_splits(seed)`.
        methods: Names such as "llcm" and "bnn"; or a mapping from names of your own to such a name, to a method
            with your own settings, to a `PosteriorPredictive` that is fitted already, or to a function from
            (train, validation, seed) to one. There each split is (features, labels). Methods are copied, and
            those without a backbone share one feature pass. By default, every last-layer method.
        seeds: How many times to fit each method, on the same split.
        out: A folder for the report and the stacks. Other methods that it holds are kept, and one that holds
            results for other data is refused.
        shifted: From a name to more labelled items, in any form of a split. They get every metric, under the
            temperature and threshold that the validation split chose. Or some of "blur", "haze" and "noise", which
            corrupt the test pictures at three severities.
        unfamiliar: From a name to items of another kind. Each score is judged by how well it tells them from the
            test items.
        average: "probs" or "logits" for every method. With "auto", the validation split chooses for each method
            that is fitted here.
        backbone: The shared one: a module, or a name for `load_backbone`. Images get DINOv2-small.
        features: For a backbone given by name, "layers" or "final", as for `load_backbone`. By default "layers",
            unless every method trains the backbone.
        fast: As for `load_backbone`.
        tune: First tune the shared backbone's last blocks on the training split, with `tune_backbone`.
        members: For the methods given by name; by default each one's own number.
        settings: More keywords for the methods given by name. Each takes those that it has, as in {"p": 0.2}.
        unseen: Classes to leave out of training, or how many to draw at random. The table then says how well each
            method tells their test items from the others.
        seed: For the split and the sample. The fits get `seed`, `seed` + 1 and so on, plus any seed of the method's.
        sample: Use only this many photos, at random.
        device: "cpu", "cuda", "mps" or "auto", for the features and the methods given by name.
        max_failures: Stop after this many unreadable photos in a row.
        progress: Show the steps on standard error.
        **reading: The keywords of `load_dataset`, such as `images`.

    Returns:
        The comparison. Its `table()` has a row for each method.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import make_blobs
        >>> data = make_blobs(90, cluster_std=1.5, random_state=0)
        >>> methods = {"committee": bl.AnchoredLLCM(members=5, prior_scale=1), "head": bl.SingleHead(prior_scale=1)}
        >>> bl.compare(data, methods).table()[["accuracy", "nll"]].shape
        (2, 2)
    """
    check_count("seeds", seeds)
    check_choice("average", average, (*AVERAGES, "auto"))
    sampling, place, folder = Sampling(sample, seed), choose_device(device), None if out is None else Path(out)
    check_seed(seed + seeds - 1)
    with recorded_warnings() as warnings:
        settings = given_settings(settings, members=members)
        contenders = _contenders(methods, settings)
        if seeds > 1 and all(isinstance(each, PosteriorPredictive) for each in contenders.values()):
            raise InputError("seeds is for methods that are fitted here, and these are all fitted. Leave it out.")
        pair = data.get("train") if has_splits(data) else data
        data = from_splits(data) if has_splits(data) else data
        given = Reader(digits() if data is None else data, reading, labelled=True, sampling=sampling).labelled()
        if not given.splits.any() and ("head" in settings or any(map(_is_trained, contenders.values()))):
            warn(
                "The data has no splits, so your model may have trained on these test items. Pass "
                'data.with_splits(), and fit the model to its part("train").'
            )
        shorten = path_shortener(given)
        given = with_scenes_together(with_short_names(given, shorten), progress)
        listed, hidden = _without_unseen(given.with_splits(seed), unseen, seed)
        if not progress and (lacked := [reason for reason in listed.left_out if reason.endswith(UNKNOWN_CLASS)]):
            count = sum(len(listed.left_out[reason]) for reason in lacked)
            warn(f"{count:,} held-out items are of classes that training lacks, and are not scored. See data.left_out.")
        others = given_sets(shifted, unfamiliar, listed)
        say(", ".join(f"{len(listed.part(split)):,} {split}" for split in SPLITS) + " images", progress)
        say_classes(listed, progress)
        # A function gets features if there are any to give, and otherwise the inputs as they are.
        has_features = backbone is not None or listed.has_pictures or listed.photos.ndim == 2
        sharing = [
            each for each in contenders.values() if needs_backbone(each) or (has_features and _is_function(each))
        ]
        if not sharing:
            check_backbone_is_needed(contenders.values(), backbone, features, fast or tune)
            shared = _own_backbone(contenders)
        elif data is None and backbone is None:
            if features or fast:
                raise InputError("--features and --fast are for a backbone, and the digits have none. Leave them out.")
            shared = Backbone(nn.Identity(), Preprocessing(mean=(0.0,), std=(1.0,)), name="none (the pixels)")
        else:
            to_train = all(isinstance(each, str) and trains_backbone(each, settings) for each in sharing)
            shared = backbone_for(listed, backbone, features, seed, fast, to_train)
        named = {"device": device, "progress": progress, **settings}
        # Made once now, so that bad settings are refused before the feature pass.
        planned = [_method(each, shared, named) for each in contenders.values() if not _is_function(each)]
        _warn_of_size(sum(method.members for method in planned) * seeds, listed)
        if is_main_process():
            if folder is not None:
                check_outside(folder, listed)
                claim_comparison(folder, listed)
            warn_of_blind_spots(listed, shared)
        start, embedder = time.perf_counter(), Embedder(shared, place, max_failures, progress, keys=True)
        items = usable_items(listed, embedder if sharing else embedder.only_reading(), SPLITS[1:])
        for own in (each.backbone for each in planned):
            if isinstance(own, Backbone) and own is not shared and len(own.trained_on):
                trained_by(own, items)
        if tune or (sharing and shared.origin.pretrained is False):
            # Once and under one head, so that no method has the advantage of a backbone made for it.
            items, embedder = tuned_to(items, items.splits == "validation", embedder, seed=seed)
            shared = embedder.backbone
        end_unless_main()
        embedder = embedder if sharing else embedder.only_reading()
        items = items if sharing else replace(items, features=None)
        others |= corrupted_sets(corruptions_in(shifted), items.part("test"))
        others = {name: each.embedded(embedder, items) if sharing else each for name, each in others.items()}
        if hidden is not None:
            others[UNSEEN] = replace(ItemSet.of(embedder.embed_all(hidden).usable()), labels=None)
        if sharing and items.features is not None:
            warn_of_logits(shared, items.features.shape[1], len(set(items.labels)))
        feature_seconds = time.perf_counter() - start
        _warn_of_clumps(items, seed)
    about = describe_data(items) | {"backbone": _backbone_name(shared), "seeds": list(range(seed, seed + seeds))}
    about |= {"feature_seconds": feature_seconds, "notes": list(map(shorten, warnings)), "posterior": None}
    about["content"] = digest(*items.keys)
    about["features"] = digest(torch.from_numpy(items.features)) if sharing and items.features is not None else None
    about["unseen"] = [] if hidden is None else sorted(set(hidden.labels))
    task = Task(items, others, None if average == "auto" else average)
    about |= describe_sets(others) | {"average": task.average}
    plain, trials, posterior = replace(items, features=None), dict[str, list[Trial]](), None
    if folder is not None:
        check_nothing_is_lost(folder, plain, about, list(contenders))
    for name, contender in contenders.items():
        if isinstance(contender, PosteriorPredictive):
            trials[name] = [trial_of_predictive(contender, task)]
            continue
        for each in range(seed, seed + seeds):
            say(f"Fitting {title_of(name)}" + f", seed {each}" * (seeds > 1), progress)
            if _is_function(contender):
                trials.setdefault(name, []).append(trial_of_function(name, contender, task, each, _as_tensors(pair)))
                continue
            method = _method(contender, shared, named)
            method.seed += each
            inputs = items if method.backbone is None else plain
            trials.setdefault(name, []).append(trial_of_method(method, task))
            if folder is not None and posterior is None and isinstance(method, LastLayerBNN):
                about["posterior"], posterior = name, export_groups(method, inputs.part("train"), None, each)
        if _is_function(contender) and _repeats_one_run(trials[name]):
            warn(f"{name!r} gave the same predictions under every seed. If it is random, give it seed=seed.")
    say("Scoring", progress)
    return new_comparison(Results(plain, about, trials), folder, posterior, others)


def _contenders(methods: Any, settings: Mapping[str, Any]) -> dict[str, Contender]:
    if methods is None:
        methods = [entry.name for entry in METHODS.values() if entry.compared]
    if isinstance(methods, str | Sequence) and all(isinstance(name, str) for name in methods):
        methods = {name: name for name in ([methods] if isinstance(methods, str) else methods)}
    if not isinstance(methods, Mapping) or not methods:
        raise InputError(
            'methods must be names, or a mapping from your names to methods, as in {"mine": bl.LLCM()}. '
            "Labels go with the data, as in compare((x, y))."
        )
    check_names(list(methods))
    for name, contender in methods.items():
        if not isinstance(contender, str | Method | PosteriorPredictive) and not _is_function(contender):
            raise InputError(
                f"methods[{name!r}] must be a name, a method such as bl.LLCM(), a PosteriorPredictive, or a function "
                "from (train, validation, seed) to one."
            )
    taken = {setting for each in methods.values() if isinstance(each, str) for setting in settings_of(each)}
    if idle := sorted(settings.keys() - taken):
        raise InputError(f"No method that was given by name has the setting {idle[0]!r}. Leave it out.")
    return dict(methods)


def _without_unseen(items: Items, unseen: Any, seed: int) -> tuple[Items, Items | None]:
    """The items of the other classes, and the test items of the unseen ones."""
    if unseen is None:
        return items, None
    tested = sorted(set(items.part("test").labels))
    if isinstance(unseen, numbers.Number):
        check_count("unseen", unseen)
        unseen = np.random.default_rng(seed).permutation(texts(tested))[: int(unseen)]  # type: ignore[call-overload]
    named = as_labels([unseen] if isinstance(unseen, str) else unseen, "unseen").tolist()
    classes = [
        {str(each): each for each in tested}.get(str(label), label) for label in named
    ]  # Files' labels are text.
    if strange := [label for label in classes if label not in tested]:
        raise InputError(f"unseen names {strange[0]!r}, which has no test item. Choose among {some(tested, 8)}.")
    if not classes or len(set(tested) - set(classes)) < 2:
        raise InputError(f"unseen must name one class at least, and leave two of the {len(tested)} that are tested.")
    hidden = np.array([label in classes for label in items.labels])
    return items.without(hidden, "Of a class that was held back from training, to test noticing it"), items[
        hidden & (items.splits == "test")
    ]


def _warn_of_clumps(items: Items, seed: int) -> None:
    """One head stands for all the methods, since the clumps flatter them alike."""
    if (train := grouped_by_clump(items.part("train"))) is None:
        return
    with recorded_warnings(silence=ResultWarning):
        head, held = SingleHead(seed=seed).fit(train), items.part("validation")
        usual = evaluate(PosteriorPredictive(head)(held), held.labels)["accuracy"]
        stack, rows = predicted_across_clumps(head, train)
    across = evaluate(stack, train.labels[rows])["accuracy"]
    warn(f"A single head is {usual:.0%} accurate in validation, and {across:.0%} across clumps. {CLUMPED}")


def _warn_of_size(members: int, items: Items) -> None:
    size = stack_bytes(members, int((items.splits != "train").sum()), len(set(items.labels)))
    if size > 1e9:
        warn(f"The stacks will take about {size / 1e9:.1f} GB of disk. Fewer members, methods or seeds take less.")


def _is_function(contender: object) -> TypeGuard[Function]:
    return callable(contender) and not isinstance(contender, PosteriorPredictive | nn.Module | type)


def _repeats_one_run(trials: list[Trial]) -> bool:
    return len(trials) > len({each.test.digest for each in trials}) == 1 and trials[0].test.load().members > 1


def _as_tensors(pair: object) -> tuple[bool, bool]:
    """A function gets arrays or tensors as the data had them. From files, only the features are a tensor."""
    x, y = pair[:2] if isinstance(pair, tuple) and len(pair) > 1 else (None, None)
    return not isinstance(x, np.ndarray | pd.DataFrame), torch.is_tensor(y)


def _is_trained(contender: Contender) -> bool:
    return isinstance(contender, PosteriorPredictive) or getattr(contender, "head", None) is not None


def _own_backbone(contenders: Mapping[str, Any]) -> Backbone:
    """With no shared backbone, the first method's preprocessing serves to find the images that cannot be read."""
    if _is_function(first := next(iter(contenders.values()))):
        return Backbone(nn.Sequential())
    return backbone_of(first) if isinstance(first, Method) else fit_of(first.method).members.backbone


def _backbone_name(backbone: Backbone) -> str:
    """Without the path, which should not travel with the report."""
    name = Path(backbone.name).name if Path(backbone.name).is_absolute() else backbone.name
    return (
        name
        + ", layers" * (layers_of(backbone) is not None)
        + ", fast" * backbone.origin.fast
        + ", tuned" * bool(backbone.origin.unchanged)
    )


def _method(contender: Any, shared: Backbone, settings: Mapping[str, Any]) -> Method:
    """A new one, to fit. If the shared features are enough for it, it has no backbone."""
    if not isinstance(contender, str):
        return with_fit(contender if isinstance(contender, Method) else contender.method, None)
    method = method_named(contender, {**settings, "backbone": shared})
    method.backbone = None if fits_on_features(method) else shared
    return method
