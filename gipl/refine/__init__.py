"""The second stage: it re-scores, reclassifies and tightens any detector's boxes, from their pixels."""
