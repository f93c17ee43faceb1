import fastac

LISTEN = 0


def reset(state, observation, rng):
    state[0] = rng.integers(2)


def step(state, action, observation, rng):
    if action == LISTEN:
        observation[0] = state[0] if rng.random() < 0.85 else 1 - state[0]
        return -1.0
    opened_tiger_door = action - 1 == state[0]
    state[0], observation[0] = rng.integers(2), rng.integers(2)
    return -100.0 if opened_tiger_door else 10.0


tiger = fastac.Simulator(
    reset=reset,
    step=step,
    state={"tiger": 2},
    observation={"heard": 2},
    actions=["listen", "open-left", "open-right"],
    discount=0.95,
    rewards=(-100, 10),
    first_observation=False,
)
