"""Checks on a model and on a machine: `verify`, `inspect`, `doctor` and the check of an export."""
