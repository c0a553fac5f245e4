"""Update rules, shared by every front end."""
