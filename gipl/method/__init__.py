"""One file for each kind of stage: its spec, how it is planned, and how it trains."""
