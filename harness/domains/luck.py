"""When a search may take a random model for fooled. Of thousands of queries, some fool it by luck alone."""

# It draws again in groups, and gives a candidate up once it has missed too often.
DRAWS_AT_ONCE = 4
GROUPS = 5
MISSES_ALLOWED = 2
