"""Comparisons with transformers and llama.cpp on trained models."""
