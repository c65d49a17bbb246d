/* An image as the first factor of a convolution: a batch is a group of channels, a line is a place of the window, and
 * the depth runs over its taps and the group's channels.
 *
 * Follows: factor.h, window.h
 * Parameters:
 *   A*                             the image
 *   GROUP_CHANNELS, CHANNEL_PITCH  the channels of a group (a divisor), and the step between two */
typedef Place A_Place;

FUNCTION Place A_place(Env env, index_t group, index_t position) {
    Place place = place_of(env, position);
    place.offset += group * GROUP_CHANNELS * CHANNEL_PITCH;
    return place;
}

FUNCTION bool A_locate(Env env, Place place, index_t k, PRIVATE index_t *offset) {
    place.offset += GROUP_CHANNELS_mod(k) * CHANNEL_PITCH;
    return follow_tap(env, place, GROUP_CHANNELS_div(k), offset);
}

DEFINE_FACTOR(A)
