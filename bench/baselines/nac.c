/* Asymmetric natural actor-critic in optimized scalar C: alias tables,
 * a one-multiply generator, O(1) projection and O(1) iterate averaging, one sample at a time.
 * Tabular features, m = 1, agent state = last observation + 1 (0 before the first one). */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

typedef uint32_t u32;
typedef uint64_t u64;

enum { Z_BITS = 10, Z_MASK = (1 << Z_BITS) - 1 }; /* a pair (s, z) is packed as s << Z_BITS | z */

typedef struct { u32 threshold, outcome[2]; } Slot;

typedef struct {
    u32 states, agent_states, actions, start_size;
    double discount;
    const Slot *start;    /* pairs sampled at time 0, or from the visitation if `rollouts` is 0 */
    const Slot *step;     /* next pair; row r = s * actions + a spans indptr[r] .. indptr[r + 1] */
    const u32 *indptr;
    const double *reward; /* [s, a], within [0, 1] */
    u32 rollouts;
} Model;

/* The vector is scale * value[i]; the sum of its iterates is scale_sum * value[i] - sum_offset[i]. */
typedef struct { double value, sum_offset; } Cell;
typedef struct { Cell *cell; size_t size; double scale, inverse_scale, scale_sum, squared_norm, radius; } Weights;

static void build_alias(const double *p, const u32 *outcome, u32 n, Slot *table) {
    double total = 0, *mass = malloc(n * sizeof *mass);
    u32 *stack = malloc(n * sizeof *stack), small = 0, large = n;
    for (u32 i = 0; i < n; i++) total += p[i];
    for (u32 i = 0; i < n; i++) {
        mass[i] = p[i] * n / total;
        table[i] = (Slot){UINT32_MAX, {outcome[i], outcome[i]}};
        stack[mass[i] < 1 ? small++ : --large] = i;
    }
    while (small > 0 && large < n) {
        u32 low = stack[--small], high = stack[large];
        table[low].threshold = (u32)(mass[low] * 4294967296.0);
        table[low].outcome[1] = outcome[high];
        mass[high] -= 1 - mass[low];
        if (mass[high] < 1) { large++; stack[small++] = high; }
    }
    free(mass);
    free(stack);
}

void build_aliases(const double *p, const u32 *outcome, const u32 *indptr, u32 rows, Slot *table) {
    for (u32 r = 0; r < rows; r++) build_alias(p + indptr[r], outcome + indptr[r], indptr[r + 1] - indptr[r], table + indptr[r]);
}

static inline u64 generate_bits(u64 *state) {
    *state += 0xa0761d6478bd642f;
    __uint128_t product = (__uint128_t)*state * (*state ^ 0xe7037ed1a0b428db);
    return (u64)(product >> 64) ^ (u64)product;
}

static inline u32 sample_alias(const Slot *table, u32 n, u32 bits) {
    u64 product = (u64)bits * n;
    const Slot *slot = table + (product >> 32);
    return slot->outcome[(u32)product >= slot->threshold];
}

static inline u32 sample_action(const Model *m, const Slot *policy, u32 pair, u32 bits) {
    return sample_alias(policy + (pair & Z_MASK) * m->actions, m->actions, bits);
}

static inline u32 sample_next_pair(const Model *m, u32 pair, u32 action, u32 bits) {
    const u32 *indptr = m->indptr + (pair >> Z_BITS) * m->actions + action;
    return sample_alias(m->step + indptr[0], indptr[1] - indptr[0], bits);
}

static inline u32 sample_visitation(const Model *m, const Slot *policy, double per_log_discount, u64 *rng) {
    u64 bits = generate_bits(rng);
    u32 pair = sample_alias(m->start, m->start_size, (u32)bits);
    if (!m->rollouts) return pair;
    for (u32 remaining = (u32)(log(((bits >> 32) + 0.5) * 0x1p-32) * per_log_discount); remaining; remaining--) {
        bits = generate_bits(rng);
        pair = sample_next_pair(m, pair, sample_action(m, policy, pair, (u32)bits), bits >> 32);
    }
    return pair;
}

static inline size_t get_critic_row(const Model *m, u32 pair) {
    return ((size_t)(pair >> Z_BITS) * m->agent_states + (pair & Z_MASK)) * m->actions;
}

static Weights create_weights(size_t size, double radius) {
    return (Weights){calloc(size, sizeof(Cell)), size, 1, 1, 0, 0, radius};
}

static inline void add_weight(Weights *b, size_t i, double change) {
    b->squared_norm += change * (2 * b->scale * b->cell[i].value + change);
    b->cell[i].value += change * b->inverse_scale;
    b->cell[i].sum_offset += change * b->inverse_scale * b->scale_sum;
}

u64 projections; /* counted only in a separate build, which is never timed */

static inline void project_weights(Weights *b) {
    if (__builtin_expect(b->squared_norm <= b->radius * b->radius, 1)) return;
#ifdef COUNT_PROJECTIONS
    projections++;
#endif
    b->scale *= b->radius / sqrt(b->squared_norm);
    b->squared_norm = b->radius * b->radius;
    if (b->scale < 1e-4) { /* reset a small scale before it loses precision */
        for (size_t i = 0; i < b->size; i++) {
            b->cell[i].sum_offset -= b->scale_sum * b->cell[i].value;
            b->cell[i].value *= b->scale;
        }
        b->scale = 1;
        b->scale_sum = 0;
    }
    b->inverse_scale = 1 / b->scale;
}

static void finalize_average(Weights *b, u64 steps, double *mean) {
    for (size_t i = 0; i < b->size; i++) mean[i] = (b->scale_sum * b->cell[i].value - b->cell[i].sum_offset) / steps;
    free(b->cell);
}

static void update_policy(const Model *m, const double *theta, double *pi, Slot *policy) {
    u32 A = m->actions, outcomes[A];
    for (u32 a = 0; a < A; a++) outcomes[a] = a;
    for (u32 z = 0; z < m->agent_states; z++, theta += A, pi += A, policy += A) {
        double max_logit = theta[0], total = 0;
        for (u32 a = 1; a < A; a++) max_logit = fmax(max_logit, theta[a]);
        for (u32 a = 0; a < A; a++) total += pi[a] = exp(theta[a] - max_logit);
        for (u32 a = 0; a < A; a++) pi[a] /= total;
        build_alias(pi, outcomes, A, policy);
    }
}

static void run_td(const Model *m, const Slot *policy, u64 steps, double radius, u64 rng, double *q) {
    Weights beta = create_weights((size_t)m->states * m->agent_states * m->actions, radius);
    double alpha = 1 / sqrt(steps), discount = m->discount, per_log = 1 / log(discount);
    for (u64 k = 0; k < steps; k++) {
        u32 pair = sample_visitation(m, policy, per_log, &rng);
        u64 bits = generate_bits(&rng);
        u32 action = sample_action(m, policy, pair, (u32)bits), next = sample_next_pair(m, pair, action, bits >> 32);
        size_t i = get_critic_row(m, pair) + action;
        size_t j = get_critic_row(m, next) + sample_action(m, policy, next, (u32)generate_bits(&rng));
        double reward = m->reward[(pair >> Z_BITS) * m->actions + action];
        beta.scale_sum += beta.scale;
        add_weight(&beta, i, alpha * (reward + beta.scale * (discount * beta.cell[j].value - beta.cell[i].value)));
        project_weights(&beta);
    }
    finalize_average(&beta, steps, q);
}

static void run_npg(const Model *m, const Slot *policy, const double *pi, const double *q, u64 steps,
                  double radius, double zeta, u64 rng, double *gradient) {
    u32 A = m->actions;
    Weights w = create_weights((size_t)m->agent_states * A, radius);
    double per_log = 1 / log(m->discount);
    for (u64 n = 0; n < steps; n++) {
        u32 pair = sample_visitation(m, policy, per_log, &rng), action = sample_action(m, policy, pair, (u32)generate_bits(&rng));
        size_t z = (size_t)(pair & Z_MASK) * A;
        const double *values = q + get_critic_row(m, pair);
        double error = w.scale * w.cell[z + action].value - values[action];
        for (u32 a = 0; a < A; a++) error -= pi[z + a] * (w.scale * w.cell[z + a].value - values[a]);
        w.scale_sum += w.scale;
        for (u32 a = 0; a < A; a++) add_weight(&w, z + a, 2 * zeta * error * (pi[z + a] - (a == action)));
        project_weights(&w);
    }
    finalize_average(&w, steps, gradient);
}

/* Runs `iterations` updates of theta[z, a]; q[s, z, a] receives the last critic.
 * With npg_steps = 0 it only evaluates the policy. */
void nac(const Model *m, u32 iterations, u64 td_steps, u64 npg_steps, double radius, double zeta,
         double eta, u64 seed, double *theta, double *q) {
    size_t size = (size_t)m->agent_states * m->actions;
    double *pi = malloc(size * sizeof *pi), *gradient = malloc(size * sizeof *gradient);
    Slot *policy = malloc(size * sizeof *policy);
    for (u32 t = 0; t < iterations; t++) {
        update_policy(m, theta, pi, policy);
        run_td(m, policy, td_steps, radius, generate_bits(&seed), q);
        if (!npg_steps) continue;
        run_npg(m, policy, pi, q, npg_steps, radius, zeta, generate_bits(&seed), gradient);
        for (size_t i = 0; i < size; i++) theta[i] += eta * gradient[i];
    }
    free(pi);
    free(gradient);
    free(policy);
}

/* The critic for the uniform policy, as a plain loop over dense features[s, z, a, width]. */
void dense_critic(const Model *m, const double *features, u32 width, u64 steps, double radius,
                  u64 seed, double *mean) {
    size_t size = (size_t)m->agent_states * m->actions;
    double *theta = calloc(size, sizeof *theta), *pi = malloc(size * sizeof *pi);
    double *beta = calloc(width, sizeof *beta), alpha = 1 / sqrt(steps), per_log = 1 / log(m->discount);
    Slot *policy = malloc(size * sizeof *policy);
    update_policy(m, theta, pi, policy);
    u64 rng = generate_bits(&seed);
    for (u64 k = 0; k < steps; k++) {
        u32 pair = sample_visitation(m, policy, per_log, &rng);
        u64 bits = generate_bits(&rng);
        u32 action = sample_action(m, policy, pair, (u32)bits), next = sample_next_pair(m, pair, action, bits >> 32);
        const double *phi = features + (get_critic_row(m, pair) + action) * width;
        const double *next_phi = features + (get_critic_row(m, next) + sample_action(m, policy, next, (u32)generate_bits(&rng))) * width;
        double error = m->reward[(pair >> Z_BITS) * m->actions + action], squared_norm = 0;
        for (u32 i = 0; i < width; i++) error += beta[i] * (m->discount * next_phi[i] - phi[i]);
        for (u32 i = 0; i < width; i++) {
            mean[i] += beta[i];
            beta[i] += alpha * error * phi[i];
            squared_norm += beta[i] * beta[i];
        }
        if (squared_norm <= radius * radius) continue;
        double shrink = radius / sqrt(squared_norm);
        for (u32 i = 0; i < width; i++) beta[i] *= shrink;
    }
    for (u32 i = 0; i < width; i++) mean[i] /= steps;
    free(theta);
    free(pi);
    free(beta);
    free(policy);
}
