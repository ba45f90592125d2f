"""The contracts of goals, threats, domains and attacks; which samples are attacked; and what counts as a success."""
