"""What `cross_validate()` returns."""

from dataclasses import dataclass

from formulareg.diagnostics.cross_validation import OutOfFold
from formulareg.errors import NotAvailableError, counted
from formulareg.render.document import Document, Facts, Shown
from formulareg.render.numbers import significant


@dataclass(frozen=True, repr=False)
class CrossValidation(Shown, OutOfFold):
    __doc__ = OutOfFold.__doc__

    mse = property(lambda self: self._error("mse"), doc="The mean squared error.")
    rmse = property(lambda self: self._error("rmse"), doc="Its root.")
    mae = property(lambda self: self._error("mae"), doc="The mean absolute error.")

    def _error(self, name: str) -> float:
        if name not in self.errors:
            raise NotAvailableError(
                f"{name} would mislead, since a censored row's error is not known. Use "
                'errors["log_likelihood"].'
            )
        return float(self.errors[name])

    def summary(self) -> Document:
        facts = [("Scored", f"{self.by_fold.rows.sum():,} of {counted(len(self.folds), 'row')}")]
        for name, value in self.errors.items():
            low, high = map(significant, self.by_fold[name].agg(["min", "max"]))
            facts.append((name, f"{significant(value)}; by fold, {low} to {high}"))
        return Document("Cross-validation", [Facts(facts), " ".join(self.notes)])
