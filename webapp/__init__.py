"""The Django project. Its commands and HTTP routes are public; its Python names are not."""
