# All that the card of a text model needs, apart from paraphrases and a second dataset.
protocol:
  repeats: 1
hydra:
  sweeper:
    params:
      attack: >-
        strongest,characters,deepwordbug,synonyms,append,disguise,
        disguise:kinds=lookalike,disguise:kinds=invisible,disguise:kinds=leet,disguise:kinds=spacing,corruption
