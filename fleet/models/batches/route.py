"""A route whose requests become lines of a batch.

The step stops at each new request, and runs again from its start when the answer has come. Its requests are numbered in
the order in which it makes them, so it finds the answers of the earlier ones, and goes one further.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fleet.models.apis.step_down import Change
from fleet.models.batches.lines import GAVE_UP, Lines, Pool
from fleet.models.errors import InBatch
from fleet.models.outages import gave_up
from fleet.models.prices import Tariff
from fleet.models.quota.admission import Accounts
from fleet.models.quota.ticket import Order, Ticket
from fleet.models.quota.windows import learn_quirks
from fleet.models.replies.faults import Fault, Kind, find_fault
from fleet.models.route import Outcome, Route, Sending
from fleet.models.tokens import Tokens
from fleet.text.encoding import encode

# How often a line that the provider failed, or let expire, is sent again before that counts against its task.
FREE_REPEATS = 3
_PASSING = (Kind.DOWN, Kind.RATE)
_MENDABLE = (*_PASSING, Kind.KEY, Kind.CREDIT, Kind.NOT_FOUND)


def at_half_price(tariff: Tariff | None) -> Tariff | None:
    return tariff and (lambda used: tariff(used) / 2)


@dataclass(frozen=True, kw_only=True)
class BatchRoute(Route):
    accounts: Accounts

    def send(
        self,
        order: Order,
        build: Callable[[Ticket], Sending],
        *,
        on_text: Callable[[str], None] | None = None,
        step_down: Callable[[Fault, Outcome], Change] | None = None,
    ) -> Outcome:
        repeats = 0
        while True:
            outcome = self._answered(order, build)
            if 0 < order.size.tight < (outcome.ticket.used or Tokens()).input:
                self._learn({"dense": "on"})
            if (fault := outcome.fault) and step_down:
                outcome = replace(outcome, change=step_down(fault, outcome))
                self._learn({} if outcome.change.only_here else outcome.change.quirks)
            if not fault or outcome.change.quirks:
                return outcome
            if outcome.ticket.is_old and fault.kind in _MENDABLE:
                continue
            if outcome.answer.status == GAVE_UP:
                raise gave_up(self.target.provider.options.give_up_after, outcome.answer.body["error"])
            if fault.kind not in _PASSING or repeats == FREE_REPEATS:
                return outcome
            repeats += 1

    def _learn(self, quirks: dict[str, str]) -> None:
        learn_quirks(self.accounts.redis, self.accounts.keys, self.target, quirks)

    def _answered(self, order: Order, build: Callable[[Ticket], Sending]) -> Outcome:
        batch, provider = order.caller.batch, self.target.provider
        assert batch
        line_id = batch.next_line(self.target.key)
        lines = Lines(self.accounts.redis, self.accounts.keys, order.caller.run_id)
        [line] = batch.read(lambda: lines.read([line_id]))
        if line and (result := line.result):
            ticket = Ticket(
                cap=line.cap, squeezed=line.squeezed, quirks=line.quirks, used=result.used, cost=result.cost
            )
            ticket.is_old = line.epoch < batch.epoch
            return Outcome(build(ticket), result.answer, find_fault(result.answer, self.redact), ticket)
        if line is None:
            with self.admit(self.target, self.tariff, order).ticket() as ticket:
                sending = build(ticket)
                body = {name: value for name, value in sending.body.items() if not name.startswith("stream")}
                pool = Pool(endpoint=provider.name, model=self.target.model, api=sending.api.name, stops=batch.stops)
                ticket.line = {"id": line_id, "body": encode(body).decode(), "pool": pool.model_dump()}
        raise InBatch(provider.name, line_id)
