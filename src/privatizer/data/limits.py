"""The largest inputs that are accepted. Each is checked on a header, before the bulk is read."""

MAX_PIXELS = 120_000_000  # in one image; a phone's 108-megapixel photo passes
MAX_COLUMNS = 20_000  # in one table
MAX_CLASSES = 1000  # of one attribute, and categories stored for one column
MAX_WIDTH = 4_000_000  # values in one record of an array
MAX_LINE = 4_000_000  # characters in one row of a text table
MAX_WORKBOOK_BYTES = 2_000_000_000  # of an xlsx file once unpacked; it is read whole
