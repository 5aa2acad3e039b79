"""The `fleet` management command."""
