"""Attacks on continuous inputs that see only scores or labels."""
