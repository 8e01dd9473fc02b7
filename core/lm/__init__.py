"""The frozen language model: its tokenizer, forward passes, decoding and stored hidden states."""
