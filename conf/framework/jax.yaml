# JAX, from the extra `jax`.
name: jax
