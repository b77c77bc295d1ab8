"""Model files: the card, settings, training record, migrations and runtime backends."""
