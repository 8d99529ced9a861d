"""GLIP (Li and others, 2022): a dense detector that scores each anchor against the words of a caption."""
