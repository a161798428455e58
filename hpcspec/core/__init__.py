"""What all estimators share: the base class and input checks."""
