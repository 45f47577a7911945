"""From a formula to a frozen spec, and from a spec and a chunk to blocks of columns."""
