"""QC-GAN's generator, and its real-valued baseline."""
