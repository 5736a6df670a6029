"""Files and pipes, decoded and encoded block by block with PyAV."""
