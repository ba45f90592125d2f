# All that the card of a text model needs, apart from paraphrases and a second dataset.
protocol:
  repeats: 1
hydra:
  sweeper:
    params:
      attack: characters,deepwordbug,synonyms,corruption
