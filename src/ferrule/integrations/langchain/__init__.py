"""Ferrule's models and tools in LangChain and LangGraph, and LangChain's tools in Ferrule."""

from ferrule.errors import FerruleError

try:
    from ferrule.integrations.langchain.chat_model import ChatFerrule
    from ferrule.integrations.langchain.tools import from_langchain, to_langchain
except ModuleNotFoundError as error:
    if error.name != "langchain_core":
        raise
    raise FerruleError("This needs LangChain. Run `pip install '.[langgraph]'` in your Ferrule checkout.") from None

__all__ = ["ChatFerrule", "from_langchain", "to_langchain"]
