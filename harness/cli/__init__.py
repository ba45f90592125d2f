"""One module a command. No other package knows Hydra."""
