"""How users reach the product: the HTTP service, the command line and the demo."""
