"""Every atom, registered by importing its file."""
