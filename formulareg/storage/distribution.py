"""The `distribution` of a file: a family, and its other parameters."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.errors import NotAvailableError
from formulareg.estimate.distribution import VARIANCE, Distribution, Parameter
from formulareg.families import FAMILIES, Family, for_response, is_built_in
from formulareg.families.links import LINKS
from formulareg.formula.responses import Form
from formulareg.storage.fields import WHOLE, Fields, array, listed
from formulareg.storage.values import Record, read_number, write_number

_PARAMETER = Fields(
    Parameter,
    values=array("values"),
    root=array("values", "size"),
    rank=WHOLE,
    lost=("is_lost", listed(bool, "values")),
)


class _Unsaved(Family):
    """A user's family, of which a file keeps the declaration and none of the code."""

    def __init__(self, stored: Record, form: Form | None) -> None:
        self._form = form
        self.name, self.link = str(stored["name"]), stored["link"]
        self.parameters = {str(name): str(link) for name, link in stored["parameters"].items()}
        self.is_discrete, self._is_plain = bool(stored["discrete"]), bool(stored["plain"])
        self.ratio = str(stored["ratio"])
        if not {self.link or "identity", *self.parameters.values()} <= LINKS.keys():
            raise ValueError("its family has a link that is not known")

    @property
    def is_plain(self) -> bool:
        return self._is_plain

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        if not self.is_plain:
            raise self._lacks("")
        return super().mean(eta)

    def require_exact(self, member: str) -> None:
        if usual := for_response(None, self._form):  # only the form of the response decides
            usual.require_exact(member)

    def _lacks(self, method: str) -> NotAvailableError:
        return NotAvailableError(
            "this needs the code of your own family, and a saved model keeps only its name and "
            "link. Fit it again, or pickle the result."
        )


def _write_family(family: Family) -> Record:
    """What the form of the response adds to a family is added again as it is read."""
    if is_built_in(family):
        settings = {} if isinstance(family.argument, str) else dataclasses.asdict(family.argument)
        given = {name: write_number(value) for name, value in settings.items() if value is not None}
        return {"name": family.name, "settings": given}
    return {
        "name": str(family.name),
        "link": family.link,
        "parameters": dict(family.parameters),
        "discrete": bool(family.is_discrete),
        "plain": bool(family.is_plain),
        "ratio": str(family.ratio),
    }


def _read_family(stored: Record, form: Form | None) -> Family:
    if "settings" not in stored:
        return _Unsaved(stored, form)
    settings: Mapping[str, Any] = stored["settings"]
    family = FAMILIES[stored["name"]](**{name: read_number(v) for name, v in settings.items()})
    return for_response(family, form) or family


def write_distribution(distribution: Distribution) -> Record:
    return {
        "family": _write_family(distribution.family),
        "tally": {name: write_number(count) for name, count in distribution.tally.items()},
        "parameters": list(map(_PARAMETER.write, distribution.parameters)),
    }


def read_distribution(stored: Record, data: ModelData, size: int) -> Distribution:
    family, parameters = _read_family(stored["family"], data.spec.recipe.form), []
    for (name, link), own in zip(family.parameters.items(), stored["parameters"], strict=True):
        part = data.parts.get(VARIANCE) if name == family.sigma else None
        lengths = {"values": len(part.spec.names) if part else 1, "size": size}
        formula = {"spec": part.spec, "raw_shift": part.raw_shift} if part else {}
        parameters.append(_PARAMETER.read(own, lengths, name=name, link=link, **formula))
    tally = {str(name): read_number(count) for name, count in stored["tally"].items()}
    has_precisions = data.has_precisions and bool(family.sigma)
    return Distribution(family, tuple(parameters), has_precisions, tally)
