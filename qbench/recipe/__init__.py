"""The user's choices: settings and rules, and the tables of precisions and of targets."""
