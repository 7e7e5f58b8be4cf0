"""An entry for each Core ATen overload, which calls it directly."""
