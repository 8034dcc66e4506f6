"""A local page on which a person confirms or corrects a survey's verdicts, and the training data that results."""
