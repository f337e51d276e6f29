"""From files and frames to records, attributes and groups."""
