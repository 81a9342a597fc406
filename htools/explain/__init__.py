"""Why a request goes where it does, and what would make it fit."""
