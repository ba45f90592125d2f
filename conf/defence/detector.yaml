# Blacklight (Li et al. 2022), which refuses an image that is too like an earlier query.
detector: 25
