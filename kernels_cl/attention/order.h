// The order in which attention's operands reach the tensor cores.
//
// Each block of keys is packed as stages of 64 lines: first the keys, a step of their width at a
// time, and then the values, turned, for each step of keys and each 64 columns.
//
// A lane holds 16 of a row's 64 sums. Lines are ordered so that those are the terms that the lane
// has to give as a factor. So weights stay in their registers, and results lie in runs of 16 bytes.

#define STEPS (WIDTH / STEP_TERMS)
#define KEY_STEPS (64 / STEP_TERMS)
#define HELD_AS(n, lane) (((n) / RUN_TERMS * 4 + (lane)) * RUN_TERMS + (n) % RUN_TERMS)
#define LINE_HOLDS(line) HELD_AS((line) / 8 * 2 + (line) % 2, (line) % 8 / 2)
#define BLOCK_CHUNKS (2 * STEPS * PLANES * 8 * 64)
