name: jax
