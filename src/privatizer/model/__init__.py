"""The fitted privatizer: release, save, load, export."""
