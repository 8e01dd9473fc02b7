"""What counts as a word, in scripts that put spaces between words and in those that don't."""

from typing import Any

# Thai, Lao, kana and Chinese characters, as the inside of a regular expression's [class].
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# In an unspaced script, each character stands in for a word.
WORD = rf"[{UNSPACED}]|[^\W{UNSPACED}]+"


def tf_idf() -> Any:
    """A new scikit-learn vectorizer that weighs a text's words by TF-IDF, in any script."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # takes a second to import

    return TfidfVectorizer(token_pattern=WORD, sublinear_tf=True)
