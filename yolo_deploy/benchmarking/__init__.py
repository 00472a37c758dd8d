"""Speed and AP, both from one artifact."""
