"""The likelihoods, their penalties and the check against the closed form."""
