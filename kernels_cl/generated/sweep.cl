// The frame of every generated kernel. source.py fills in the parts in braces.
//
// Axis 0 of the space is swept, and axis 1 counts rows. A task takes a part of axis 0 and a strip
// of rows, at one index of the other axes. A vector's lanes lie `along` axis 0, or else across
// rows. On a GPU, a work-group takes one task and a team of its items takes a row, or a vector of
// rows. On a CPU, a work-group of one item takes `share` tasks.

#include "vectors.h"

#define RANK 8

typedef struct {
    long offset, strides[RANK];
} View;

typedef struct {
    View views[OPERANDS];
    long lengths[RANK], part_length, part_stride, strip;
    uint parts, strips, tasks, share;
    // `aligned` has a bit for each operand whose whole vectors may be moved in one piece.
    // In a `plain` sweep, each vector is whole, lies along axis 0, and is aligned or one value.
    int rank, team_bits, along, aligned, plain, unused;
} Sweep;

// Where an item stands in its team, whose members' local ids are `apart`.
typedef struct {
    uint size, member, apart;
    bool along;
} Team;

INLINE intv lane_numbers(void) {
    union {
        intv whole;
        int lane[WIDTH];
    } numbers;
    UNROLL for (int l = 0; l < WIDTH; l++) numbers.lane[l] = l;
    return numbers.whole;
}

// {helpers}

// Each operation rounds as NumPy's does, so that a term has the same value wherever it is computed.
#pragma OPENCL FP_CONTRACT OFF

// The arguments of a load or a store of operand `k`, at `i` along the part.
#define ALIGNED(k) (s.aligned >> k & 1)
#define PLACE(pointer, k)                                                                  \
    pointer + at[k] + row * s.views[k].strides[1] + i * s.views[k].strides[0],             \
        plain ? ALIGNED(k) : s.along ? s.views[k].strides[0] : s.views[k].strides[1], count,  \
        ALIGNED(k)

#define COUNT (plain ? WIDTH : s.along ? MIN(WIDTH, length - i) : rows)
#define FOR_STEPS for (int i = first; i < length; i += step)
// Folds go in blocks, so that a sum needs its compensation only once in each.
#define BLOCK 16
#define FOR_BLOCKS for (int block = first; block < length; block += BLOCK * step)
#define FOR_STEPS_OF_BLOCK for (int i = block; i < MIN(length, block + BLOCK * step); i += step)
// The lanes' places along the row, and which of the lanes hold a term.
#define TERMS i + lanes, lane_numbers() < count

// Stores a lane that is out of bounds, where the host has given a place for that.
#define NOTE_FAULTS(number, type, values, low, high)                        \
    UNROLL for (int l = 0; l < WIDTH; l++) {                                \
        const long value = ((const type *)&values)[l];                      \
        if (l < count && (value < (low) || value > (high)) && faults != 0)  \
            faults[first_fault + number] = value;                           \
    }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void sweep(
    // {parameters}
    const Sweep s) {
    // {shared}
    const uint item = ITEMS > 1 ? get_local_id(0) : 0, team_bits = ITEMS > 1 ? s.team_bits : 0;
    const uint teams = ITEMS >> team_bits, size = 1 << team_bits;
    const Team team = {size, s.along ? item & (size - 1) : item / teams, s.along ? 1 : teams,
                       s.along};
    const int rows_each = s.along ? 1 : WIDTH, terms_each = s.along ? WIDTH : 1;
    const int first = team.member * terms_each, step = size * terms_each;
    const intv lanes = lane_numbers() * s.along;
    const bool plain = false;

#if ITEMS == 1
    const uint last = MIN(s.tasks, (get_group_id(0) + 1) * s.share);
    NO_UNROLL for (uint task = get_group_id(0) * s.share; task < last; task++)
#else
    const uint task = get_group_id(0);
#endif
    {
        const uint layer = task / s.parts, part = task - layer * s.parts;
        uint rest = s.rank > 2 ? layer / s.strips : 0;
        const long top = (layer - rest * s.strips) * s.strip, start = part * s.part_length;
        const long bottom = MIN(top + s.strip, s.lengths[1]);
        long at[OPERANDS];
        UNROLL for (int k = 0; k < OPERANDS; k++)
            at[k] = s.views[k].offset + start * s.views[k].strides[0];
        at[OPERANDS - 1] += part * s.part_stride;
        UNROLL for (int axis = 2; axis < RANK; axis++) {
            if (axis < s.rank) {
                const uint slower = rest / (uint)s.lengths[axis];
                const uint index = rest - slower * (uint)s.lengths[axis];
                UNROLL for (int k = 0; k < OPERANDS; k++) at[k] += index * s.views[k].strides[axis];
                rest = slower;
            }
        }

#if ITEMS == 1
        const bool busy = true;
#if PLAIN
        // The same code again, which the compiler makes far shorter. Short rows gain most.
        if (s.plain) NO_UNROLL for (long row = top; row < bottom; row++) {
            const bool plain = true;
            const Team team = {1, 0, 1, true};
            const int length = MIN(s.part_length, s.lengths[0] - start);
            const int rows = 1, count = 1, step = WIDTH;
            // {row}
        } else
#endif
        NO_UNROLL for (long row = top; row < bottom; row += rows_each)
#else
        // An idle team has to reach the barriers too, so it takes a row with no terms.
        const long own = top + (s.along ? item >> team_bits : item & (teams - 1)) * rows_each;
        const bool busy = own < bottom;
        const long row = busy ? own : top;
#endif
        {
            const int length = busy ? MIN(s.part_length, s.lengths[0] - start) : 0;
            const int rows = MIN(rows_each, bottom - row);
            // The lanes that hold a value. Each pass has a count of its own.
            const int count = !busy ? 0 : s.along ? 1 : rows;
            // {row}
        }
    }
}
