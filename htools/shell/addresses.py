"""Hiding the account in an address. Nothing here takes one from a URL, so an error need never repeat it."""

import re

# A password may hold any character, so all up to the last @ goes.
_URL = r"\A((?:--[\w-]+=|-[A-Za-z])?\s*(?!file:)[A-Za-z][\w+.-]*://).*@"
_ANY_ADDRESS = r"\A([A-Za-z][\w+.-]*:/+|(?=[^/]*:)).*@"


def hide_url_account(argument: str) -> str:
    """Replace the account of a command-line argument that is a URL, or a flag with a URL attached."""
    return _hidden(_URL, argument)


def hide_account(path: str) -> str:
    """Replace what may be an account in the name of a file that cannot be opened. Here the scheme may be missing."""
    return _hidden(_ANY_ADDRESS, path)


def _hidden(pattern: str, text: str) -> str:
    return re.sub(pattern, r"\1***@", text, flags=re.DOTALL) if "@" in text else text
