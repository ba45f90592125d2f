"""What every other package shares: errors, hashes, seeds, budgets, specs, datasets and outcomes. No torch."""
