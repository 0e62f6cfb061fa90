"""The strategies that remove or shorten whole messages of a conversation."""
