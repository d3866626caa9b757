"""What users write: addresses, cluster files, settings and credentials."""
