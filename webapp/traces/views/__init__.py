"""The dashboard's pages for connecting, importing and searching traces."""
