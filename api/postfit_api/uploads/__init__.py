"""Files as people save them, read into tables. `reading.read_table` is the way in."""
