"""Speed comparisons with llama.cpp."""
