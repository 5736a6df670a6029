"""Training audio: indexed directories, and mixtures made from them on the fly."""
