"""From stored outcomes to typed results, which `harness.report` puts into words. Neither imports torch."""
