// A term of a window, in the order of taps and then channels.

typedef struct {
    int channel, column, row;
} Place;

// A phase may have no taps.
INLINE Place place_of(uint term, const Place sizes) {
    Place place;
    place.channel = take(&term, sizes.channel);
    place.column = take(&term, sizes.column + !sizes.column);
    place.row = term;
    return place;
}

INLINE void advance(Place *place, const Place step, const Place sizes) {
    place->channel += step.channel;
    const bool next_tap = place->channel >= sizes.channel;
    place->channel -= next_tap ? sizes.channel : 0;
    place->column += step.column + next_tap;
    const bool next_row = place->column >= sizes.column;
    place->column -= next_row ? sizes.column : 0;
    place->row += step.row + next_row;
}
