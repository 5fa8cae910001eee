"""Label tables: from the files of annotation tools to one frame of rows."""
