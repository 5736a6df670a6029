"""TF-Mamba-DPHNet. Throughout, features are (batch, time, frequency, channels)."""
