"""Python's language reference with its tables and code, which give a tokenizer more to do."""


def language_reference():
    from pydoc_data.topics import topics

    return "\n".join(topics.values())
