"""Word stores the glyphs of the Symbol and Wingdings fonts as private-use code points."""

SYMBOL_CHARS = {
    0xF000 + code: char
    for char, codes in {
        "•": b"\x6c\x6e\x75\x76\x9f\xa7\xb7\xd8",
        "☑": b"\x52\xfe",
        "☒": b"\x53\x54\x78\xfd",
        "☐": b"\x6f\x71\xa8",
        "✓": b"\x50\xfc",
        " ": b"\x20",
    }.items()
    for code in codes
} | {
    # The Symbol font has ASCII's digits and most of its punctuation, and these operators.
    0xF000 + code: char
    for code, char in zip(
        b"%()+,./0123456789:<=>[]-\xa3\xb0\xb1\xb3\xb4\xb8\xb9\xbb\xbe\xd2\xd3\xd4",
        "%()+,./0123456789:<=>[]−≤°±≥×÷≠≈—®©™",
        strict=True,
    )
}
