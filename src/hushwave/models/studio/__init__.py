"""`studio`: a non-causal dual-path transformer that denoises and optionally dereverberates.

Feature maps are (batch, frames, bands, channels).
"""
