"""One module a public function, with its result. Those that only read stored runs import no torch."""
