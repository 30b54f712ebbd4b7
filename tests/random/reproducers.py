"""A reproducer holds the seeds that determine one test run."""

from dataclasses import dataclass, replace

from hypothesis import strategies

from .generator import GraphGenerator
from .steps import STEPS

MIN_STEPS, MAX_STEPS = 3, 10


@dataclass(frozen=True)
class Reproducer:
    source: str
    seed: int  # Seeds the inputs, the subset of steps and the routes.
    steps: tuple

    def build_graph(self):
        return GraphGenerator(self.source, self.seed).generate_graph(STEPS, self.steps)

    def iterate_shorter(self):
        for index in reversed(range(len(self.steps))):
            yield replace(self, steps=self.steps[:index] + self.steps[index + 1 :])

    def __str__(self):
        return "-".join([self.source, *(f"{seed:x}" for seed in (self.seed, *self.steps))])

    @staticmethod
    def parse(text):
        source, *seeds = text.split("-")
        seed, *steps = (int(item, 16) for item in seeds)
        return Reproducer(source, seed, tuple(steps))

    @staticmethod
    def draw(source, random):
        steps = [random.getrandbits(24) for _ in range(random.randint(MIN_STEPS, MAX_STEPS))]
        return Reproducer(source, random.getrandbits(24), tuple(steps))


def make_reproducer_strategy(source):
    # Hypothesis favors small integers and literals from the source code; its bytes are uniform.
    seeds = strategies.binary(min_size=3, max_size=3).map(int.from_bytes)
    steps = strategies.lists(seeds, min_size=MIN_STEPS, max_size=MAX_STEPS).map(tuple)
    return strategies.builds(Reproducer, strategies.just(source), seeds, steps)
