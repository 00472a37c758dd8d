"""Training and fine-tuning. Nothing imports it but the command line."""
