"""Words that one test rules out and another expects, so that rewording them fails a test instead of blinding one."""

ATTACKING_AGAIN = "attacking again"
CERTIFICATION = "Certification"
MISSING = "missing"
WARNING = "Warning"
