"""One module an attack. An attack proposes inputs; the protocol decides whether they succeed."""
