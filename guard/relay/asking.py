"""The one place that calls the exchange. Anything but a clear `Go.ON` stops the response."""

from collections.abc import Callable

from guard.relay.exchange import Decision, Exchange, Go, Opening, Refuse, Request, Witness

FAULT = Refuse("model-floor could not judge this response, so it was withheld")


class StoppedError(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


class Asker:
    """A request that does not look like one for a message has no exchange, unless a message answers it."""

    def __init__(self, witness: Witness, request: Request, *, expects_message: bool) -> None:
        self.request = request
        self.expects_message = expects_message
        self._witness = witness
        self._exchange: Exchange | None = None

    @property
    def may_repeat(self) -> bool:
        return self._exchange is not None and self._exchange.may_repeat

    def begin(self) -> None:
        try:
            self._exchange = self._witness(self.request)
        except Exception:
            raise StoppedError(FAULT) from None
        self.ask(lambda exchange: Go.ON if (decision := exchange.sending()) is Go.AGAIN else decision)

    def ask(self, question: Callable[[Exchange], Decision]) -> None:
        try:
            decision = Go.ON if self._exchange is None else question(self._exchange)
        except Exception:
            decision = FAULT
        if decision is not Go.ON:
            raise StoppedError(decision)

    def open(self, opening: Opening) -> None:
        if self._exchange is None:
            self.begin()
        self.ask(lambda exchange: exchange.opened(opening))

    def report_unreadable(self, reason: str) -> None:
        self.ask(lambda exchange: exchange.unreadable(reason))
