"""The declarations of the libraries that ship with opwright. They join the catalog by entry point."""
