"""From a command line to composed jobs, and Hydra's launchers and callbacks around them."""
