"""Run with fastac 0.1.0 to write privileged.h5, whose policy read a privileged observation key."""

import gymnasium

import fastac

OPTIONS = {"critic": "symmetric", "discount": 0.5, "td_steps": 100, "npg_steps": 100, "seeds": 1}
OPTIONS |= {"eval_episodes": 4, "eval_every": 2, "jobs": 1}


class PrivilegedEnv(gymnasium.Env):
    """Endless episodes, in which the action that equals the privileged cue has reward 1."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Dict(policy=action_space, critic=action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return {"policy": 0, "critic": self.cue}, {}

    def step(self, action):
        return {"policy": 0, "critic": self.cue}, float(action == self.cue), False, False, {}


if __name__ == "__main__":
    fastac.train(PrivilegedEnv(), "privileged.h5", iterations=4, **OPTIONS)
