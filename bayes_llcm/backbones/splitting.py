"""A trained classifier as a backbone and a head."""

import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

from bayes_llcm._common.runtime import device_of, evaluating, seeded, standard_torch
from bayes_llcm.backbones.base import Backbone, OutputError, Preprocess
from bayes_llcm.backbones.copies import private_copy
from bayes_llcm.backbones.extraction import to_device
from bayes_llcm.backbones.logits import logits_of, with_two_classes
from bayes_llcm.backbones.preprocessing import default_for
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inputs.source import Source
from bayes_llcm.inputs.tensors import DictRows, Rows

_SOFTMAX = nn.Softmax | nn.LogSoftmax
_SOFTMAX_CALLS = (partial(torch.log_softmax, dim=1), partial(torch.softmax, dim=1))
_DROPOUT = nn.Dropout | nn.Dropout1d | nn.Dropout2d | nn.Dropout3d | nn.AlphaDropout
_TAPPED = threading.local()  # Several threads may run one backbone.
_USUAL_SIDES = (224, 32, 28, 64, 299)
_IMAGENET_CLASSES = (1000, 11821, 21841, 21843)
_BY_HAND = "Split it by hand into a backbone and an nn.Linear, or wrap it whole with PosteriorPredictive.from_modules."


@standard_torch()
def split_classifier(
    net: nn.Module, *, example: Any = None, preprocess: Preprocess | None = None
) -> tuple[Backbone, nn.Linear]:
    """Takes a trained classifier apart at its last linear layer, and checks that head(backbone(x)) equals net(x).

    Both parts are copies, so `net` is left as it is. A final softmax or log-softmax is left off.

    Args:
        net: A classifier from torchvision, timm or Hugging Face, an `nn.Sequential`, or any module whose output is
            that of its last `nn.Linear`.
        example: A batch that `net` takes, as a tensor or a dict of tensors, for the check. By default a random one is
            made from what the network says of its input.
        preprocess: From a PIL image to the tensor that `net` was trained on. It is used for image files and PIL
            images only. A network from torchvision, timm or Hugging Face needs it for those; any other gets
            RGB in [0, 1] by default.

    Returns:
        The backbone, which gives the last layer's input, and that layer, to pass as a method's `head`.

    Examples:
        >>> import bayes_llcm as bl
        >>> from torch import nn
        >>> backbone, head = bl.split_classifier(nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3)))
        >>> head
        Linear(in_features=16, out_features=3, bias=True)
    """
    if not isinstance(net, nn.Module) or isinstance(net, Backbone):
        raise InputError(f"net must be a classifier as an nn.Module, not {type(net).__name__}.")
    backbone = Backbone(private_copy(net, "net").eval(), default_for(net) if preprocess is None else preprocess)
    if not any(isinstance(layer, nn.Linear) for layer in net.modules()) or isinstance(backbone.module, nn.Linear):
        raise InputError(f"This {backbone.name} has no nn.Linear layer on top of others. {_BY_HAND}")
    layers = _layers(backbone.module)
    with evaluating(backbone), seeded(0):
        inputs = _probe(backbone, example)
        if inputs is None:  # The order of a plain nn.Sequential is known without running it.
            order, expected = list(layers), None
        else:
            order, expected = _calls(backbone, layers, inputs)
        softmax = layers[order[-1]] if order and isinstance(layers[order[-1]], _SOFTMAX) else None
        if softmax is not None:
            backbone.module.set_submodule(order.pop(), nn.Identity())
        order = [name for name in order if not _changes_no_value(layers[name])]
        if not order or not isinstance(last := layers[order[-1]], nn.Linear):
            found = f", but in a {type(layers[order[-1]]).__name__}" if order else ""
            raise InputError(f"This {backbone.name} does not end in an nn.Linear{found}. {_BY_HAND}")
        backbone.module.set_submodule(order[-1], nn.Identity())
        head = plain_head(last, torch.randn(8, last.in_features)).to(device_of(last))
        if inputs is not None and not _gives(backbone, head, softmax, inputs, expected):
            # Its `forward` may end by calling a softmax, which is no layer and cannot be removed.
            backbone.module.set_submodule(order[-1], _Tap())
            backbone.module = _Tapped(backbone.module)
            if not any(_gives(backbone, head, call, inputs, expected) for call in _SOFTMAX_CALLS):
                raise InputError(
                    f"The output of this {backbone.name} is not just that of its last layer, {order[-1]}. {_BY_HAND}"
                )
    return backbone.eval(), head


class _Tap(nn.Module):
    """Takes the place of the last layer, and keeps that layer's input for `_Tapped`."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        _TAPPED.features = features
        return features


class _Tapped(nn.Module):
    """Runs `net`, and returns what reached its `_Tap` instead of its output."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, *inputs: Any, **named: Any) -> torch.Tensor:
        self.net(*inputs, **named)
        features, _TAPPED.features = _TAPPED.features, None
        return features


def _layers(net: nn.Module) -> dict[str, nn.Module]:
    """The innermost modules. A parametrization, such as a spectral norm, counts as part of its layer."""
    return {
        name: layer
        for name, layer in net.named_modules()
        if "parametrizations" not in name.split(".") and dict(layer.named_children()).keys() <= {"parametrizations"}
    }


def _is_empty(layer: nn.Module) -> bool:
    return type(layer) is nn.Sequential and not len(layer)


def _changes_no_value(layer: nn.Module) -> bool:
    """In evaluation mode."""
    return isinstance(layer, nn.Identity | nn.Flatten | _DROPOUT) or _is_empty(layer)


def warn_of_logits(backbone: Backbone, width: int, classes: int) -> None:
    """Of a classifier that was passed whole. `width` is the number of features that it gave."""
    layers = reversed(_layers(backbone.module).values())
    last = next((layer for layer in layers if not _changes_no_value(layer) and not isinstance(layer, _SOFTMAX)), None)
    if isinstance(last, nn.Linear) and last.out_features == width and width in (classes, *_IMAGENET_CLASSES):
        warn(
            f"The backbone {backbone.name} ends in a linear layer with {width} outputs, which look like class logits, "
            "not features. If it is a whole classifier, use backbone, head = split_classifier(net)."
        )


def _probe(backbone: Backbone, example: Any) -> Rows | None:
    """A batch that the network takes."""
    net, device = backbone.module, device_of(backbone)
    if example is not None:
        inputs = next(Source(example, name="example").batches(2)).inputs
        if isinstance(inputs, list):
            raise InputError("example must be a tensor or a dict of tensors. Preprocess the images first.")
        return to_device(inputs, device)
    for guess in _guesses(net):
        try:
            logits_of(backbone, to_device(guess, device))
        except OutputError:
            raise
        except InputError:
            continue
        return to_device(guess, device)
    last = net
    while type(last) is nn.Sequential and (inner := [layer for layer in last if not _is_empty(layer)]):
        last = inner[-1]
    if type_before_parametrizations(last) in (nn.Linear, nn.Softmax, nn.LogSoftmax):
        return None
    raise InputError(f"The input of this {backbone.name} could not be worked out. Pass a batch of it as example=.")


def _guesses(net: nn.Module) -> Iterator[Rows]:
    first = next(layer for layer in net.modules() if isinstance(layer, nn.Conv2d | nn.Embedding | nn.Linear))
    if isinstance(first, nn.Embedding):
        tokens = torch.randint(first.num_embeddings, (2, 8))
        yield from (DictRows({"input_ids": tokens}), tokens)
    elif isinstance(first, nn.Linear):
        yield torch.randn(2, first.in_features)
    if channels := next((layer.in_channels for layer in net.modules() if isinstance(layer, nn.Conv2d)), None):
        timm_config = getattr(net, "pretrained_cfg", None)
        stated = (
            getattr(getattr(net, "config", net), "image_size", None),  # Hugging Face, and torchvision's ViT.
            getattr(getattr(net, "patch_embed", None), "img_size", None),
            timm_config.get("input_size", ())[1:] if isinstance(timm_config, Mapping) else None,
        )
        for size in (*filter(None, stated), *_USUAL_SIDES):
            yield torch.randn(2, channels, *((size, size) if isinstance(size, int) else size))


def _calls(backbone: Backbone, layers: dict[str, nn.Module], inputs: Rows) -> tuple[list[str], torch.Tensor]:
    """The layers' names in the order of their calls, and the network's output."""
    order: list[str] = []
    handles = [layer.register_forward_hook(lambda *_, name=name: order.append(name)) for name, layer in layers.items()]
    output = logits_of(backbone, to_device(inputs, inputs.device))
    for handle in handles:
        handle.remove()
    return order, output


@torch.no_grad()
def plain_head(layer: nn.Linear, features: torch.Tensor) -> nn.Linear:
    """A copy on the CPU, in float32 as a backbone's features are, if that gives `layer`'s own logits for these."""
    own = private_copy(layer, "head").to("cpu", torch.float32).eval()
    expected = own(features.clone())  # First, since a weight norm computes `weight` only when it is called.
    head = nn.utils.skip_init(nn.Linear, layer.in_features, layer.out_features, layer.bias is not None)
    head.load_state_dict({name: getattr(own, name) for name in head.state_dict()})
    logits = head(features)
    if expected.shape != logits.shape or (logits - expected).abs().max() > 1e-4 * expected.abs().max():
        raise InputError(
            f"The head, a {type(layer).__name__}, does not give just weight · features + bias. Move what else it does "
            "into the backbone, or wrap the whole network with PosteriorPredictive.from_modules."
        )
    return head


def _gives(
    backbone: Backbone, head: nn.Linear, softmax: Callable[[Any], Any] | None, inputs: Rows, expected: Any
) -> bool:
    try:
        features = backbone(inputs)
    except InputError:
        return False
    if features.shape[1] != head.in_features or expected.shape[1] != max(head.out_features, 2):
        return False
    output = with_two_classes(head(features) if softmax is None else softmax(head(features)))
    rounding = max(torch.finfo(each.dtype).eps for each in (*backbone.parameters(), output) if each.is_floating_point())
    return bool((output - expected).abs().max() <= max(1e-4, 4 * rounding) * expected.abs().max())
