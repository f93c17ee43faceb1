"""A check that a run's results do not depend on where it is paused."""

import numpy as np


def assert_resumes_identically(trainer, min_checkpoint_count, stride=1):
    """Resume seed 1 from every `stride`-th checkpoint, and compare with the uninterrupted run."""

    def finish(run):
        checkpoints = []
        while run.iteration < trainer.settings.iterations:
            run.advance()
            checkpoints.append(run.get_checkpoint())
        return run.get_outcome(), checkpoints

    expected, checkpoints = finish(trainer.start_run(1))
    assert len(checkpoints) >= min_checkpoint_count
    for checkpoint in [*checkpoints[:-1:stride], checkpoints[-1]]:
        np.testing.assert_equal(finish(trainer.start_run(1, checkpoint))[0], expected)
