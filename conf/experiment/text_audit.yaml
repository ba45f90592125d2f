# All that the card of a text model needs, apart from paraphrases and a second dataset.
# `harness audit` takes its threats in this order.
protocol:
  repeats: 1
hydra:
  sweeper:
    params:
      attack: >-
        strongest,characters,deepwordbug,disguise,append,synonyms,
        disguise:kinds=lookalike,disguise:kinds=invisible,disguise:kinds=leet,disguise:kinds=spacing,corruption
