"""scikit-learn estimators of the two published methods, and their numerical solvers."""
