"""INT8 quantization within an accuracy budget. quantize.py is the entry point."""
