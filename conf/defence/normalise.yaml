# Unicode normalisation of texts.
normalise: true
