"""The inspector: a local web page for seeing and steering threads."""
