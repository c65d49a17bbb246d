#include "image.h"

#include "arrays.h"
#include "exif.h"

#include <limits.h>
#include <math.h>
#include <stb_image.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SIDE = 1 << 14, MAX_CHANNELS = 4, WORD_PER_BYTE = UINT16_MAX / UINT8_MAX };

typedef struct Size {
    int width, height; /* 0 where it is not known */
} Size;

/* [height, width, channels], from 0 to 255. */
typedef struct Picture {
    Size size;
    int channels;
    float *pixels;
    bool has_words; /* its file has 16 bits for a value */
} Picture;

typedef struct Layout {
    int rank; /* 4 with a batch axis, or 3 */
    bool channels_first;
    int channels;
    Size size;
} Layout;

bool is_image(const Bytes *head) {
    return bytes_start_with(head, "\x89PNG") || bytes_start_with(head, "\xFF\xD8\xFF") || bytes_start_with(head, "BM");
}

static bool is_channel_count(int64_t extent) {
    return extent == 1 || extent == 3 || extent == MAX_CHANNELS;
}

static fr_status find_layout(const fr_port *port, Layout *layout, fr_error *error) {
    *layout = (Layout){.rank = 4, .channels_first = true, .channels = 3};
    if (port->rank < 0)
        return FR_OK;
    const int64_t *shape = port->shape + (port->rank == 4);
    if ((port->rank != 3 && port->rank != 4) || shape[0] > MAX_SIDE || shape[1] > MAX_SIDE || shape[2] > MAX_SIDE)
        return fail(error, FR_INVALID_INPUT, "input '%s' does not have the shape of an image", port->name);
    layout->rank = port->rank;
    layout->channels_first = is_channel_count(shape[0]) || !is_channel_count(shape[2]);
    int64_t channels = shape[layout->channels_first ? 0 : 2];
    if (channels >= 0 && !is_channel_count(channels))
        return fail(error, FR_INVALID_INPUT, "input '%s' has no axis of 1, 3 or 4 channels", port->name);
    layout->channels = channels < 0 ? 3 : (int)channels;
    const int64_t *sides = shape + layout->channels_first;
    if (sides[0] > 0 && sides[1] > 0)
        layout->size = (Size){.width = (int)sides[1], .height = (int)sides[0]};
    return FR_OK;
}

/* "N" leaves the height 0. */
static fr_status parse_size(const char *flag, const char *text, Size *size, fr_error *error) {
    char *end;
    long width = strtol(text, &end, 10);
    bool has_height = *end == 'x';
    long height = has_height ? strtol(end + 1, &end, 10) : 0;
    if (*end || width < 1 || width > MAX_SIDE || height < has_height || height > MAX_SIDE)
        return fail(error, FR_INVALID_ARGUMENT, "%s takes N or WIDTHxHEIGHT, from 1 to %d", flag, MAX_SIDE);
    *size = (Size){(int)width, (int)height};
    return FR_OK;
}

static fr_status choose_sizes(const Arguments *arguments, Size found, Size wanted, Size *resized, Size *cropped,
                              fr_error *error) {
    *resized = wanted.width && !arguments->crop ? wanted : found;
    if (arguments->resize)
        TRY(parse_size("--resize", arguments->resize, resized, error));
    if (!resized->height) {
        int64_t side = resized->width, shorter = found.width < found.height ? found.width : found.height;
        int64_t width = found.width * side / shorter, height = found.height * side / shorter;
        if (width > MAX_SIDE || height > MAX_SIDE)
            return fail(error, FR_LIMIT_EXCEEDED, "the resized image would be over %d pixels long", MAX_SIDE);
        *resized = (Size){(int)width, (int)height};
    }
    *cropped = wanted.width ? wanted : *resized;
    if (arguments->crop)
        TRY(parse_size("--crop", arguments->crop, cropped, error));
    cropped->height = cropped->height ? cropped->height : cropped->width;
    if (cropped->width > resized->width || cropped->height > resized->height)
        return fail(error, FR_INVALID_INPUT, "cannot crop %dx%d from %dx%d pixels", cropped->width, cropped->height,
                    resized->width, resized->height);
    return FR_OK;
}

/* One value stands for all channels. */
static fr_status parse_channels(const char *flag, const char *text, int channels, float *values, fr_error *error) {
    if (!text)
        return FR_OK;
    int count = 0;
    char *end;
    do {
        values[count++] = strtof(text, &end);
        if (end == text)
            count = MAX_CHANNELS + 1;
        text = end + 1;
    } while (*end == ',' && count < channels);
    if (*end || (count != 1 && count != channels))
        return fail(error, FR_INVALID_ARGUMENT, "%s takes one number, or %d with commas between", flag, channels);
    for (int i = count; i < channels; i++)
        values[i] = values[0];
    return FR_OK;
}

/* [outer, from, inner] to [outer, to, inner] by a triangle filter that widens to shrink, as Pillow's bilinear does. */
static float *resample(float *input, size_t outer, int from, int to, size_t inner) {
    float *output = allocate(outer * (size_t)to * inner, sizeof(float));
    double scale = (double)from / to, reach = fmax(scale, 1);
    for (int i = 0; i < to; i++) {
        double centre = (i + 0.5) * scale, total = 0;
        int first = (int)fmax(centre - reach + 0.5, 0), end = (int)fmin(centre + reach + 0.5, from);
        for (int j = first; j < end; j++)
            total += 1 - fabs(j + 0.5 - centre) / reach;
        for (int j = first; j < end; j++) {
            float weight = (float)((1 - fabs(j + 0.5 - centre) / reach) / total);
            for (size_t row = 0; row < outer; row++)
                for (size_t k = 0; k < inner; k++)
                    output[(row * to + i) * inner + k] += weight * input[(row * from + j) * inner + k];
        }
    }
    free(input);
    return output;
}

static void resize(Picture *picture, Size size) {
    size_t channels = (size_t)picture->channels;
    float *narrowed =
        resample(picture->pixels, (size_t)picture->size.height, picture->size.width, size.width, channels);
    picture->pixels = resample(narrowed, 1, picture->size.height, size.height, (size_t)size.width * channels);
    picture->size = size;
}

/* Exif's orientations from 5 on store the picture transposed, and then either stored axis may run backwards. */
static void set_upright(Picture *picture, const stbi_us *stored, Size size, int orientation) {
    bool transposed = orientation >= 5;
    bool backwards_x = strchr("2378", '0' + orientation), backwards_y = strchr("3467", '0' + orientation);
    size_t channels = (size_t)picture->channels;
    picture->size = transposed ? (Size){size.height, size.width} : size;
    picture->pixels = allocate((size_t)size.width * (size_t)size.height * channels, sizeof(float));
    for (size_t row = 0; row < (size_t)size.height; row++) {
        for (size_t column = 0; column < (size_t)size.width; column++) {
            size_t x = backwards_x ? size.width - 1 - column : column, y = backwards_y ? size.height - 1 - row : row;
            float *pixel = picture->pixels + (transposed ? x * size.height + y : y * size.width + x) * channels;
            for (size_t c = 0; c < channels; c++)
                pixel[c] = (float)*stored++ / WORD_PER_BYTE;
        }
    }
}

static fr_status decode(const Bytes *file, Picture *picture, fr_error *error) {
    Size size = {0};
    if (file->size > INT_MAX || (stbi_info_from_memory(file->at, (int)file->size, &size.width, &size.height, NULL) &&
                                 (size.width > MAX_SIDE || size.height > MAX_SIDE)))
        return fail(error, FR_LIMIT_EXCEEDED, "the image is over %d pixels long, or over 2 GB", MAX_SIDE);
    picture->has_words = stbi_is_16_bit_from_memory(file->at, (int)file->size);
    stbi_us *stored =
        stbi_load_16_from_memory(file->at, (int)file->size, &size.width, &size.height, NULL, picture->channels);
    if (!stored)
        return fail(error, FR_INVALID_INPUT, "cannot decode the image: %s", stbi_failure_reason());
    set_upright(picture, stored, size, exif_orientation(file));
    stbi_image_free(stored);
    return FR_OK;
}

/* An integer input takes whole pixel values, which i8 centres on zero. */
static fr_status normalise(Picture *picture, fr_type type, const Arguments *arguments, fr_error *error) {
    bool is_real = type == FR_NO_TYPE || type_is_real(type);
    if (!is_real && (arguments->mean || arguments->std))
        return fail(error, FR_INVALID_ARGUMENT, "--mean and --std need a float input, not %s", fr_type_name(type));
    float mean[MAX_CHANNELS] = {0}, deviation[MAX_CHANNELS] = {1, 1, 1, 1};
    TRY(parse_channels("--mean", arguments->mean, picture->channels, mean, error));
    TRY(parse_channels("--std", arguments->std, picture->channels, deviation, error));
    float whole = picture->has_words && fr_type_size(type) > 1 ? WORD_PER_BYTE : 1;
    float *pixel = picture->pixels;
    for (int i = 0; i < picture->size.width * picture->size.height; i++, pixel += picture->channels) {
        for (int c = 0; c < picture->channels; c++)
            pixel[c] = is_real ? (pixel[c] / 255 - mean[c]) / deviation[c]
                               : roundf(pixel[c] * whole) - (type == FR_I8 ? 128.0F : 0);
        if (arguments->bgr && picture->channels >= 3) {
            float red = pixel[0];
            pixel[0] = pixel[2];
            pixel[2] = red;
        }
    }
    return FR_OK;
}

/* The crop and the order of axes are both a matter of strides. The tensor takes over the pixels. */
static fr_status lay_out(Picture *picture, const Layout *layout, Size crop, fr_tensor **tensor, fr_error *error) {
    int64_t channels = picture->channels, row = picture->size.width * channels;
    int64_t top = (picture->size.height - crop.height) / 2, left = (picture->size.width - crop.width) / 2;
    const int64_t shapes[2][4] = {{1, crop.height, crop.width, channels}, {1, channels, crop.height, crop.width}};
    const int64_t strides[2][4] = {{0, row, channels, 1}, {0, 1, row, channels}};
    int skipped = 4 - layout->rank;
    TRY(fr_tensor_wrap(NULL, picture->pixels + top * row + left * channels, FR_F32, layout->rank,
                       shapes[layout->channels_first] + skipped, strides[layout->channels_first] + skipped, free,
                       picture->pixels, tensor, error));
    picture->pixels = NULL;
    return FR_OK;
}

static fr_status transform(Picture *picture, const Layout *layout, fr_type type, const Arguments *arguments,
                           fr_tensor **tensor, fr_error *error) {
    Size resized, cropped;
    TRY(choose_sizes(arguments, picture->size, layout->size, &resized, &cropped, error));
    resize(picture, resized);
    TRY(normalise(picture, type, arguments, error));
    return lay_out(picture, layout, cropped, tensor, error);
}

fr_status image_read(const char *path, const fr_port *port, const Arguments *arguments, fr_tensor **tensor,
                     fr_error *error) {
    Layout layout;
    TRY(find_layout(port, &layout, error));
    Picture picture = {.channels = layout.channels};
    Bytes file;
    TRY(read_file(path, &file, error));
    fr_status status = decode(&file, &picture, error);
    if (status == FR_OK)
        status = transform(&picture, &layout, port->type, arguments, tensor, error);
    free(file.at);
    free(picture.pixels);
    return status;
}
