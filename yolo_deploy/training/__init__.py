"""Train and fine-tune Darknet networks. train.py is the entry point."""
