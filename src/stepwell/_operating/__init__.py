"""What the command line and the inspector share: seeing and steering any owner's threads."""
