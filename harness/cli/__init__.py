"""The `harness` command. It builds specs, or calls a public function. No other package knows Hydra."""
