"""The part of the plugin that lives in the user's pytest process."""
