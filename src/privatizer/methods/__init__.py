"""The methods: one file each, and one line each in this table."""

from privatizer.errors import InputError
from privatizer.methods.adversarial import Adversarial, class_overlap, cross_entropy
from privatizer.methods.base import Method
from privatizer.methods.code import Code
from privatizer.methods.deepobfuscator import DeepObfuscator
from privatizer.methods.disco import Disco
from privatizer.methods.filter import StochasticFilter
from privatizer.methods.split_resnet import resnet_adversary
from privatizer.methods.wide import Wide

METHODS: dict[str, Method] = {
    "code": Code(),
    "wide": Wide(),
    "filter": StochasticFilter(),
    "dnn": Adversarial(None),
    "adv-ce": Adversarial(cross_entropy),
    "adv-ppco": Adversarial(class_overlap),
    "deepobfuscator": DeepObfuscator(resnet_adversary),
    "deepobfuscator-ppco": DeepObfuscator(class_overlap),
    "disco": Disco(resnet_adversary, whole=False),
    "disco-ppco": Disco(class_overlap, whole=True),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name]
