"""Takes in traces and feedback, stores them with their labels, and searches and exports them."""
