"""Load each kind of trained model as a Source, which can then be exported."""
