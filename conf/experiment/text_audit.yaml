# All that the card of a text model needs, apart from paraphrases and a second dataset.
protocol:
  repeats: 1
hydra:
  sweeper:
    # `harness audit` takes its threats in this order.
    params:
      attack: >-
        strongest,characters,deepwordbug,disguise,append,synonyms,
        disguise:kinds=lookalike,disguise:kinds=invisible,disguise:kinds=leet,disguise:kinds=spacing,corruption
