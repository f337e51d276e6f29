"""The methods: one file each, and one line each in this table."""

from privatizer.errors import InputError
from privatizer.methods.adversarial import Adversarial, class_overlap, cross_entropy
from privatizer.methods.base import Method
from privatizer.methods.code import Code
from privatizer.methods.wide import Wide

METHODS: dict[str, Method] = {
    "code": Code(),
    "wide": Wide(),
    "dnn": Adversarial(None),
    "adv-ce": Adversarial(cross_entropy),
    "adv-ppco": Adversarial(class_overlap),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name]
