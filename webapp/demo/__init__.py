"""The demos, which drive the running product over HTTP as a customer's app would."""
