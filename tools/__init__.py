"""Programs that maintain the repository. They are not installed with the harness."""
