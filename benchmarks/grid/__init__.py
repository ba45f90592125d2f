"""`attack=strongest` beside the best references, for every model, norm, budget and access."""
