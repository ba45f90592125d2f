"""The contracts of attacks, domains and threats, and the attacks on continuous inputs."""
