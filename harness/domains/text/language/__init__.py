"""Characters, words, synonyms and similarity."""
