"""Evaluation of systems on a test set, with tables, plots and reports. It needs no PyTorch."""
