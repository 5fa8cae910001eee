"""The model check: how well a fitted model knows each class."""
