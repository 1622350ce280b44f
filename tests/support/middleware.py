"""One behaviour as a middleware in either style. The behaviour is a generator that yields what `call_next` gets."""

import asyncio


def written_with_def(method, behaviour, **attributes):
    def wrap(self, given, call_next):
        steps, outcome, failed = behaviour(given), None, False
        try:
            while True:
                onward = steps.throw(outcome) if failed else steps.send(outcome)
                try:
                    outcome, failed = call_next(onward), False
                except BaseException as error:
                    outcome, failed = error, True
        except StopIteration as end:
            return end.value

    return type("Sync", (), {method: wrap, **attributes})()


def written_with_async_def(method, behaviour, **attributes):
    async def wrap(self, given, call_next):
        await asyncio.sleep(0.001)  # It needs a real event loop, even in a sync run.
        steps, outcome, failed = behaviour(given), None, False
        try:
            while True:
                onward = steps.throw(outcome) if failed else steps.send(outcome)
                try:
                    outcome, failed = await call_next(onward), False
                except BaseException as error:
                    outcome, failed = error, True
        except StopIteration as end:
            return end.value

    return type("Async", (), {method: wrap, **attributes})()


STYLES = {"def": written_with_def, "async def": written_with_async_def}


def passing(given):
    return (yield given)
