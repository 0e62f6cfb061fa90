"""Chinese and English terms, sentences, numerals and synonyms."""
