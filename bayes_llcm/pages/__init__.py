"""What the reports share: the template's settings, the styles, and pictures inside a page."""
