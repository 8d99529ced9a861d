# The detector alone. It needs no other weights.
name: none
