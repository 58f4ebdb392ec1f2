"""Groups failures into recurring problems, names them, and tests whether a problem has gone."""
