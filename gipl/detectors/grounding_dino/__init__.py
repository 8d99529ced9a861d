"""Grounding DINO (Liu and others, 2023), and MM Grounding DINO."""
