"""The attacks on what can happen in front of a camera."""
