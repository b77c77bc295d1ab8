"""The method registry, presets and recipes."""
