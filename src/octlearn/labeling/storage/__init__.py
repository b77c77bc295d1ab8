"""The journal, the label sheet and the index from scans to annotations."""
