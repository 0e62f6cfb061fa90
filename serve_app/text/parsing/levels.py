"""Nesting levels of passages other than headings.

The parent of a passage is the nearest open passage with a lower level.
"""

from serve_app.text.parsing.headings import MAX_HEADING_LEVEL

# A document's title is above every heading.
TITLE = 0
PARAGRAPH = MAX_HEADING_LEVEL + 1
# List items, and every sentence of a paragraph after the first.
INLINE = PARAGRAPH + 1
MAX_CAPTIONS = 3
CAPTION = INLINE + 1
HEADER = CAPTION + MAX_CAPTIONS
# The header or title of a table's continuation after a page break.
CONTINUATION_HEADER = HEADER + 1
# A row that renames the columns. `ROW_GROUP` is a row that labels the rows below it.
SUBHEADER = HEADER + 2
ROW_GROUP = HEADER + 3
ROW = HEADER + 4
# The members of a JSON value have one level for each depth.
JSON_MEMBER = ROW + 1
MAX_JSON_MEMBER = JSON_MEMBER + 8
HEADER_FOOTER = MAX_JSON_MEMBER + 1
# The rest of a passage that binary data interrupts.
REMAINDER = HEADER_FOOTER + 1
