"""The ways to get from `ModelData` to an `Estimate`, and the options that choose among them."""
