"""A formula as terms and compiled expressions, and the transforms that those can call."""
