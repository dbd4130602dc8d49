// The packed weights of a group have a slot for each set of taps that serves a phase. A plain
// convolution has one. In a transposed one, a slot's taps lie -tap_step apart, the last first.

#define SLOTS(axis) ((axis).tap_step > 0 ? 1 : MIN((axis).taps, -(axis).tap_step))
#define SLOT(axis, phase) ((phase).first_tap % (axis).tap_step)

INLINE Phase taps_of_slot(const Axis axis, int slot) {
    Phase phase = {0, 0, axis.taps, 0, 0};
    if (axis.tap_step < 0) {
        phase.taps = (axis.taps - 1 - slot) / -axis.tap_step + 1;
        phase.first_tap = slot - (phase.taps - 1) * axis.tap_step;
    }
    return phase;
}
