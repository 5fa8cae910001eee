"""The forms that fitted members take: heads, modules, dropout masks and Pyro draws."""
