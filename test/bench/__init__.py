"""`make bench`: kappa against its baselines, with every answer checked."""
