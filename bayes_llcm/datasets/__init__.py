"""Users' images, folders and arrays. Nothing here knows a backbone or a method."""
