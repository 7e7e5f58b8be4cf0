"""Slow imports for the fork server, which takes module names. Importing one of these imports that part of torch."""
