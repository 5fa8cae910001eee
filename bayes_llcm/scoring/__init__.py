"""Scores and decisions from a `MemberStack`. Nothing here knows a method or a backbone."""
