"""Generated from proto/ by generate.py. Import the messages from `tasklease.pb`."""
