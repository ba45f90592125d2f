"""The architectures that the harness trains, their training loop, and one module a framework."""
