"""How often a healthy lane raises an incident, and how soon a sick one does.

    python -m benchmarks.incidents [WEEKS]

A model of the reference lane serves bursts of agents' sessions, and the monitor's own rules read
it every 30 seconds. All its rates are assumptions: no engine runs.
"""

import heapq
import logging
import random
import sys
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate, count
from statistics import median

from gatekeeper.checker.timing import LEAST_CHUNKS, decode_rates
from gatekeeper.control.monitor.incidents import Incidents
from gatekeeper.control.monitor.readings import DecodeRates, Reading
from gatekeeper.control.monitor.symptoms import Symptoms
from gatekeeper.control.monitor.usual import Usual
from gatekeeper.records.health import LiveReply
from gates.engine.metrics import EngineMetrics

HEARTBEAT, HOUR, DAY = 30, 3600, 86400
SEQUENCES, KV_TOKENS, BLOCK, CHUNK = 2, 280_000, 1600, 2048
STEP_SECONDS, PREFILL, DRAFTS = 0.043, 1000, 3  # 72 tokens/s at an acceptance of 0.7
MAX_WAITING = 6
SYSTEM_PROMPT = 15_000
ERROR_RATE, FAULT_RATE, LOOPING_SESSIONS = 0.001, 0.0015, 0.01
SICKNESSES = ("failing", "faulty", "slow", "cache_misses", "low_acceptance")


@dataclass(eq=False)
class Session:
    client: str
    depth: int
    turns: int
    acceptance: float
    streams: bool = True
    loops: bool = False
    known: int = 0  # tokens of its last prompt
    retries: int = 0


@dataclass(eq=False)
class Request:
    session: Session
    arrived: float
    tokens: int
    steps: int = 0
    unread: int = 0
    load: int = 0
    times: list[float] = field(default_factory=list)


class ModelLane:
    def __init__(self, seed, days):
        self.dice, self.now, self.sickness = random.Random(seed), 0.0, None
        self.coming, self.waiting, self.running = [], deque(), []
        self.cache, self.last, self.order = {}, None, count()
        self.host_speed, self.host_changes = 1.0, 0.0
        self.counters, self.requests, self.errors, self.replies = (
            Counter(),
            Counter(),
            Counter(),
            [],
        )
        self.rates = DecodeRates()
        self._plan(days)

    def _plan(self, days):
        """Working days have bursts of up to six agents. Short requests come at all hours."""
        dice, at = self.dice, 0.0
        while (at := at + dice.expovariate(1 / 900)) < days * DAY:
            if dice.random() < (0.4 if 8 <= at % DAY / HOUR < 20 else 0.04):
                for _ in range(dice.choice([1, 1, 1, 1, 2, 2, 6])):
                    depth = dice.choice([18_000, 18_000, 30_000, 60_000, 100_000])
                    agent = Session("agent", depth, dice.randint(3, 40), dice.uniform(0.45, 0.85))
                    agent.streams = dice.random() < 0.8
                    agent.loops = dice.random() < LOOPING_SESSIONS
                    agent.turns += 200 * agent.loops
                    self._send(agent, at + dice.uniform(0, 5))
            for _ in range(dice.choice([0, 0, 1, 1, 3, 12])):
                chat = Session("chat", dice.randint(50, 3000), 1, dice.uniform(0.3, 0.6))
                chat.streams = dice.random() < 0.5
                self._send(chat, at + dice.uniform(0, 120))

    def _send(self, session, at):
        heapq.heappush(self.coming, (at, next(self.order), session))

    def read(self, until):
        """Works until then, and returns what the monitor would collect."""
        while self.now < until:
            self._admit()
            if self.running:
                self._work(min(until, self.coming[0][0] if self.coming else until))
            else:
                self.now = min(until, self.coming[0][0] if self.coming else until)
        clients = {name: (number, self.errors[name]) for name, number in self.requests.items()}
        reading = Reading(until, clients, self.replies, EngineMetrics(**self.counters))
        self.rates.complete(reading)
        self.counters = Counter(cache_hits=0, cache_queries=0)
        self.requests, self.errors, self.replies = Counter(), Counter(), []
        return reading

    def _admit(self):
        dice = self.dice
        while self.coming and self.coming[0][0] <= self.now:
            at, _, session = heapq.heappop(self.coming)
            if len(self.waiting) >= MAX_WAITING and not session.known:
                continue  # nobody starts more work on a lane that is so busy
            if session.retries or dice.random() < (
                0.28 if self.sickness == "failing" else ERROR_RATE
            ):
                self._fail(session)
            else:
                self.waiting.append(Request(session, at, int(dice.lognormvariate(5.6, 0.8)) + 8))
        while self.waiting and len(self.running) < SEQUENCES:
            self._start(request := self.waiting.popleft())
            self.running.append(request)
        for request in (*self.running, *self.waiting):
            request.load = max(request.load, len(self.running) + len(self.waiting))

    def _fail(self, session):
        """On a healthy lane it is the request's own doing, so it fails both its retries too."""
        self.requests[session.client] += 1
        self.errors[session.client] += 1
        session.retries = 0 if self.sickness == "failing" else (session.retries + 1) % 3
        self._send(session, self.now + 1)

    def _start(self, request):
        session = request.session
        held = self.cache.pop(session, SYSTEM_PROMPT * (session.client == "agent"))
        cached = 0 if self.sickness == "cache_misses" else held // BLOCK * BLOCK
        self.cache[session] = session.depth
        while sum(self.cache.values()) > KV_TOKENS:
            del self.cache[next(iter(self.cache))]
        request.unread = session.depth - cached
        request.steps = max(round(request.tokens / (1 + DRAFTS * self._acceptance(session))), 1)
        self.counters.update(cache_queries=session.depth, cache_hits=cached)

    def _acceptance(self, session):
        return 0.02 if self.sickness == "low_acceptance" else session.acceptance

    def _work(self, until):
        """Takes one step with a chunk of a prompt in it, or else many of decoding alone."""
        if self.now >= self.host_changes:  # hot cards, and compilers beside the engine
            self.host_speed = self.dice.choice([1, 1, 1, 0.9, 0.8, 0.65])
            self.host_changes = self.now + self.dice.expovariate(1 / 600)
        depth = sum(each.session.depth for each in self.running)
        gap = STEP_SECONDS * (0.8 + 0.2 * len(self.running)) * (1 + depth / 200_000)
        gap *= (10 if self.sickness == "slow" else 1) / self.host_speed
        decoding = [each for each in self.running if each.unread <= 0]
        if reading := next((each for each in self.running if each.unread > 0), None):
            steps, gap = 1, gap + min(reading.unread, CHUNK) / PREFILL / self.host_speed
            reading.unread -= CHUNK
        else:
            steps = min(each.steps - len(each.times) for each in decoding)
            steps = min(steps, 1 + int(max(until - self.now, 0) / gap))
        times = list(accumulate([gap] * steps, initial=self.now))[1:]
        self.now = times[-1]
        for request in decoding:
            request.times += times
            accepted = steps * DRAFTS * self._acceptance(request.session)
            self.counters.update(
                drafts=steps, drafted=steps * DRAFTS, accepted=accepted, generated=steps + accepted
            )
            if len(request.times) >= request.steps:
                self._finish(request)

    def _finish(self, request):
        dice, session, times = self.dice, request.session, request.times
        self.running.remove(request)
        shares_prompt = self.last and self.last.client == session.client == "agent"
        repeated = session.known if self.last is session else SYSTEM_PROMPT * bool(shares_prompt)
        is_faulty = dice.random() < (0.5 if self.sickness == "faulty" else FAULT_RATE)
        reply = LiveReply(
            client=session.client,
            session=str(id(session)) if session.known else None,
            load=request.load if session.streams else 1 + len(self.running) + len(self.waiting),
            depth=session.depth,
            repeated=repeated,
            tokens=request.tokens,
            seconds=self.now - request.arrived,
            faults=["bad_arguments"] * (is_faulty or session.loops),
        )
        if session.streams:
            reply.first_token = times[0] - request.arrived
            if len(times) >= LEAST_CHUNKS:
                reply.decode, reply.unstalled = decode_rates(
                    request.tokens, [(t, 1) for t in times]
                )
        self.replies.append(reply)
        self.requests[session.client] += 1
        self.counters.update(decoded=request.tokens, decode_seconds=times[-1] - times[0])
        self.last, session.known, session.turns = session, session.depth, session.turns - 1
        session.depth += request.tokens + int(dice.lognormvariate(6, 1.3))
        if session.depth > 160_000:  # it is compacted
            session.depth, session.known = 25_000, SYSTEM_PROMPT
            self.cache.pop(session, None)
        if session.turns:
            self._send(session, self.now + dice.lognormvariate(1, 1.5))


def incidents_of(seed, days=7, sickness=None, sick_from=None):
    """Returns the incidents that began, each with the requests and the seconds since the onset."""
    lane, symptoms, begun = ModelLane(seed, days), Symptoms(Usual(), Usual()), {}
    onset, requests = None, 0

    def note(incident):
        begun.setdefault(incident.id, (incident.model_copy(), requests, at - (onset or 0)))

    incidents = Incidents("lane", HEARTBEAT, lambda _: None, note)
    for at in range(HEARTBEAT, round(days * DAY), HEARTBEAT):
        if sickness and not onset and at >= sick_from and lane.running:
            lane.sickness, onset, requests = sickness, at - HEARTBEAT, 0
            begun.clear()
        reading = lane.read(at)
        requests += sum(number for number, _ in reading.clients.values())
        incidents.update(symptoms.add(reading), "model", datetime.fromtimestamp(at, UTC))
        if onset and begun:
            break
    return list(begun.values()), requests


def main(weeks):
    results = [incidents_of(seed) for seed in range(weeks)]
    false = [len(incidents) for incidents, _ in results]
    requests = median(number for _, number in results)
    print(f"Healthy: {sum(false)} incidents in {weeks} weeks of {requests:,.0f} requests, ", end="")
    print(f"and at most {max(false)} in one. The target is at most 1.")
    for incident, *_ in (each for incidents, _ in results for each in incidents):
        print(f"  {incident.started_at:%a %H:%M}", *incident.evidence)
    print("\n| Sickness | Found | Median requests | Median minutes |\n|---|--:|--:|--:|")
    for sickness in SICKNESSES:
        tried = (incidents_of(seed, 2, sickness, 14 * HOUR)[0] for seed in range(weeks))
        found = [each[0] for each in tried if each]
        requests, seconds = (median(each[n] for each in found) if found else 0 for n in (1, 2))
        print(f"| {sickness} | {len(found)} of {weeks} | {requests:.0f} | {seconds / 60:.1f} |")


if __name__ == "__main__":
    logging.disable()
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
