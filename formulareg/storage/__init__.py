"""Saved models: versioned JSON that holds no rows. docs/saving.md describes the format."""

from formulareg.storage.document import read, save

__all__ = ["read", "save"]
