"""`gipl report`: the tables, plots and page of a study."""
