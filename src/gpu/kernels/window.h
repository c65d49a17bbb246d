/* The sliding window of convolutions and pools. SPATIAL lists the spatial axes from the last. Each has its INPUT and
 * OUTPUT extents, the PITCH of the image, and the window's TAPS, STRIDE, DILATION and padding BEFORE and AFTER.
 * A TRANSPOSED window reads backwards, from an image that is spread STRIDE apart.
 *
 * Parameters:
 *   SPATIAL(each), SPATIAL_AXES                           lists the spatial axes; their number
 *   INPUT*, OUTPUT*, PITCH*, TAPS*, STRIDE*, DILATION*, BEFORE*, AFTER*  as above, numbered by axis
 *   IMAGE_PITCH, TRANSPOSED                               from one image of the batch to the next; as above */
typedef struct {
    index_t offset;                /* of the image */
    index_t origins[SPATIAL_AXES]; /* the coordinates of the first tap */
} Place;

#define FIND_ORIGIN(axis)                                                                                              \
    place.origins[axis] = TRANSPOSED ? OUTPUT##axis##_mod(position) + BEFORE##axis                                     \
                                     : OUTPUT##axis##_mod(position) * STRIDE##axis - BEFORE##axis;                     \
    position = OUTPUT##axis##_div(position);

/* By row-major position among the pixels of the result. */
FUNCTION Place place_of(Env env, index_t position) {
    Place place;
    SPATIAL(FIND_ORIGIN)
    place.offset = position * IMAGE_PITCH;
    return place;
}

#define FOLLOW_AXIS(axis)                                                                                              \
    {                                                                                                                  \
        const index_t distance = TAPS##axis##_mod(tap) * DILATION##axis;                                               \
        const index_t spread = TRANSPOSED ? place.origins[axis] - distance : place.origins[axis] + distance;           \
        const index_t at = TRANSPOSED ? STRIDE##axis##_div(MAX(spread, 0)) : spread;                                   \
        inside &= ((size_index_t)at < (size_index_t)INPUT##axis) & (!TRANSPOSED || at * STRIDE##axis == spread);       \
        *offset += at * PITCH##axis;                                                                                   \
        tap = TAPS##axis##_div(tap);                                                                                   \
    }

/* The offset of the pixel under a tap, by its row-major position in the kernel. False if it falls on no pixel. */
FUNCTION bool follow_tap(Env env, Place place, index_t tap, PRIVATE index_t *offset) {
    bool inside = true;
    *offset = place.offset;
    SPATIAL(FOLLOW_AXIS)
    return inside;
}
