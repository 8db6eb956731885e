"""Warning classes that programs name in their filters. stepwell issues none of them."""


class LangGraphDeprecationWarning(DeprecationWarning):
    pass


class LangGraphDeprecatedSinceV05(LangGraphDeprecationWarning):
    pass


class LangGraphDeprecatedSinceV10(LangGraphDeprecationWarning):
    pass


class LangGraphDeprecatedSinceV11(LangGraphDeprecationWarning):
    pass


class LangGraphDeprecatedSinceV13(LangGraphDeprecationWarning):
    pass
