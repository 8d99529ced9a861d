"""Carrying out a plan: generating images, training the stages, scoring, and writing the run folder."""
