"""Parts that several back ends share."""
