"""Hiding the account in an address. Nothing here takes one from a URL, so an error need never repeat it."""

import re

# A password may hold any character, so all up to the last @ goes.
_URL = re.compile(r"\A((?:--[\w-]+=|-[A-Za-z])?\s*(?!file:)[A-Za-z][\w+.-]*://).*@", re.DOTALL)
_ANY_ADDRESS = re.compile(r"\A([A-Za-z][\w+.-]*:/+|(?=[^/]*:)).*@", re.DOTALL)


def hide_url_account(argument: str) -> str:
    """Replace the account of a command-line argument that is a URL, or a flag with a URL attached."""
    return _URL.sub(r"\1***@", argument)


def hide_account(path: str) -> str:
    """Replace what may be an account in the name of a file that cannot be opened. Here the scheme may be missing."""
    return _ANY_ADDRESS.sub(r"\1***@", path)
