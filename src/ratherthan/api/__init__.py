"""The public face, which the command line and the web page share."""
