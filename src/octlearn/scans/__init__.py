"""The scan table: loading, identifiers, class names and patient-level splits."""
