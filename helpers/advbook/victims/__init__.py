"""How a model is called and differentiated. Nothing else in the package knows a framework."""
