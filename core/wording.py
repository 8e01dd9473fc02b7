"""Small pieces of English that messages share."""


def counted(count: int, one: str, several: str = "") -> str:
    """As in "1 speaker" and "1,200 speakers". `several` is for a plural that isn't made with s."""
    return f"1 {one}" if count == 1 else f"{count:,} {several or one + 's'}"
