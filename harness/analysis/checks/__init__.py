"""Reasons for which a figure may mislead: masking, unequal access, and other differences between the models."""
