"""Declares the arrays that results offer as attributes, for type checkers and editors."""

import numpy as np


class StoredArrays:
    """The arrays of one configuration, each of which is read when it is accessed.

    Values that have not been computed are NaN. An array that a configuration does not store, such
    as a simulator's `policy`, raises `AttributeError`.

    Attributes:
        final_return: [seed]. The return of the final policy.
        best_return: [seed]. The return of the best evaluated policy.
        last_return: [seed]. The return of the latest evaluated policy.
        iterations_done: [seed]. The number of finished iterations.
        seconds: [seed]. The run's wall-clock time.
        error: [seed]. The error message of a failed run, and otherwise the empty string.
        expected_return: [seed, eval_iteration]. The policy's return.
        sampled_return: [seed, iteration]. The mean sampled reward, divided by 1 - discount.
        td_error: [seed, iteration]. The root mean square of the temporal differences.
        gradient_norm: [seed, iteration]. The norm of the policy's update direction.
        policy: [seed, agent_state, action]. The final policy of a finite model.
        policy_weights: [seed, policy_feature]. The final parameters of the policy.
        critic_weights: [seed, critic_feature]. The final parameters of the critic.
        iteration: The iterations of the training curves.
        eval_iteration: The iterations of the evaluations.
        agent_state: The label of each agent state.
        action: The label of each action.
    """

    # Columns of the summary.
    final_return: np.ndarray
    best_return: np.ndarray
    last_return: np.ndarray
    iterations_done: np.ndarray
    seconds: np.ndarray
    error: np.ndarray
    # Datasets.
    expected_return: np.ndarray
    sampled_return: np.ndarray
    td_error: np.ndarray
    gradient_norm: np.ndarray
    policy: np.ndarray
    policy_weights: np.ndarray
    critic_weights: np.ndarray
    policy_snapshots: np.ndarray
    weight_snapshots: np.ndarray
    node_transitions: np.ndarray
    # Datasets of estimated returns.
    expected_return_error: np.ndarray
    episode_return: np.ndarray
    episode_length: np.ndarray
    simulator_steps: np.ndarray
    selection_return: np.ndarray
    held_out_return: np.ndarray
    held_out_return_error: np.ndarray
    best_iteration: np.ndarray
    # Datasets of networks.
    training_return: np.ndarray
    policy_entropy: np.ndarray
    kl_divergence: np.ndarray
    critic_offset: np.ndarray
    critic_output_scale: np.ndarray
    # Datasets of distillation.
    imitation_loss: np.ndarray
    expert_return: np.ndarray
    # Axes.
    iteration: np.ndarray
    eval_iteration: np.ndarray
    snapshot_iteration: np.ndarray
    agent_state: np.ndarray
    action: np.ndarray
    model_action: np.ndarray
    node: np.ndarray
    policy_feature: np.ndarray
    critic_feature: np.ndarray
